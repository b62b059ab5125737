"""BACKWARD: the gradient of a call, from those of the launches that it makes. See `calls.py`."""
