"""SHOW: the picture of a value."""
