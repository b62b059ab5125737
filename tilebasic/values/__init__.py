"""The values that expressions have."""
