"""DEBUG: races, elements never written, and a PAD that changed a result."""
