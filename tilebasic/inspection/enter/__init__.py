"""ENTER: one block of a kernel, a line at a time."""
