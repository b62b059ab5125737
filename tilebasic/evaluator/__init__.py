"""Evaluates the syntax tree, for the host and for the checker alike."""
