"""Draws a `Document` in a terminal, as a PNG or as HTML. Nothing here knows what it is about."""
