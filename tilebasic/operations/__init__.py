"""What operators and subscripts do to values, written once against an abstract builder."""
