"""Pictures, for a terminal of any width with or without colour, and as PNG files."""

from tilebasic.inspection.pictures.panels import (
    Card,
    Cards,
    Either,
    Heat,
    Labels,
    Panel,
    Photo,
    Row,
    Sketch,
)
from tilebasic.inspection.pictures.picture import Picture

__all__ = [
    "Card",
    "Cards",
    "Either",
    "Heat",
    "Labels",
    "Panel",
    "Photo",
    "Picture",
    "Row",
    "Sketch",
]
