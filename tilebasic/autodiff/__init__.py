"""Reverse-mode differentiation, as a pass from tile IR to tile IR. See `derivation.py`."""
