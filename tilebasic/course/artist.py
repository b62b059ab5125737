"""Draws a lesson's picture."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilebasic.course.lesson import Lesson
from tilebasic.course.scripts import ScriptInterpreter
from tilebasic.errors import TileBasicError
from tilebasic.host.loading import load
from tilebasic.inspection.show.values import masked, picture_of
from tilebasic.inspection.statements import handlers
from tilebasic.render.document import Document
from tilebasic.render.panels import CellGrid, Labels, Panel, Space, spell_number
from tilebasic.runtime.launcher import Launcher


@dataclass(frozen=True)
class _Figure(Panel):
    """A panel with no indices round it, which in so small a picture would pass for values."""

    panel: Panel

    def fit(self, space: Space) -> CellGrid:
        grid = self.panel.fit(space)
        return replace(grid, row_heads=(), column_heads=()) if grid.is_complete else grid


class Artist(ScriptInterpreter):
    """`show` gets each figure, with its caption in Markdown."""

    def __init__(self, show: Callable[[Document, str], None], has_colour: bool) -> None:
        super().__init__(Launcher("reference"), handlers=handlers())
        self.verbs = {"DRAW": self._draw, "CAPTION": self._caption}
        self._show, self._has_colour = show, has_colour
        self._panels: list[Panel] = []

    def paint(self, lesson: Lesson) -> None:
        routines = {} if lesson.is_published else load(lesson.solution).routines
        self.run_script(lesson["Picture"].program(), routines)
        if self._panels:
            self._caption()

    def _draw(self, title: str, value: Any, groups: Any = None) -> None:
        if groups is not None:
            self._panels.append(_Figure(title, self._grouped(value, groups)))
            return
        rows = [
            row for row in picture_of(masked(self.builder, value)).blocks if isinstance(row, list)
        ]
        self._panels += (_Figure(title, panel) for row in rows[:1] for panel in row)

    def _grouped(self, value: Any, groups: Any) -> Panel:
        cells, colours = (np.atleast_1d(self.builder.known(x)) for x in (value, groups))
        if cells.ndim > 2 or cells.shape != colours.shape:
            raise TileBasicError("Draw needs one or two axes, and a group for each element")
        if not cells.size or not np.isfinite(colours).all():
            raise TileBasicError("Draw needs some elements, and an integer for each group")
        texts = np.reshape(list(map(spell_number, cells.flat)), cells.shape).astype(object)
        if (colours < 0).any() and not self._has_colour:
            texts = np.where(colours < 0, texts + " ", "[" + texts + "]")
        return Labels("", texts, colours.astype(np.int64), tile=getattr(value, "tile", None) or ())

    def _caption(self, text: str = "") -> None:
        panels, self._panels = self._panels, []
        if len(panels) == 1:  # its title may then have the whole line
            self._show(Document("", [panels[0].title, [replace(panels[0], title="")]]), text)
        else:
            self._show(Document("", [panels]), text)
