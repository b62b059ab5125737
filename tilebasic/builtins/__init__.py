"""One declaration for each built-in function."""
