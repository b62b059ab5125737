"""DEBUG: races, elements never written, and padding that changed a result."""
