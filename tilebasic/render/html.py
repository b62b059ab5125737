"""Draws a document as HTML that needs no script, font or other file.

Text takes the page's own colour, and accents are mixed with it, so the same fragment is readable
in a light notebook and in a dark one. All text is escaped.
"""

import base64
import struct
import zlib
from collections.abc import Iterator
from html import escape

import numpy as np
from numpy.typing import NDArray

from tilebasic.render import pickers
from tilebasic.render.blocks import (
    Cards,
    DocumentBlock,
    Explorer,
    Hanging,
    Section,
    Steps,
    Verbatim,
)
from tilebasic.render.charts import BarChart, LineChart
from tilebasic.render.colours import BLANK, Colours, ink_on
from tilebasic.render.panels import GAP, CellGrid, Panel, Scale, Space
from tilebasic.render.shapes import FONT_SIZE, Box, Dot, Drawing, Figure, Stroke, lay_out

_SPACE = Space(columns=140, lines=32, across=512, down=512)
_DOTS_SIDE, _LEAST_SIDE = 384, 24  # in pixels
_WIDEST_CAPTION = 19  # characters, over a narrower picture
_MOST_LISTED = 16  # lines beside a step
_MOST_LINKS = 256  # groups that light up, in one table
_STYLE = """
& { font: 14px/1.45 var(--sans, system-ui, sans-serif); }
& section > * { margin: 0; }
& h4 { font-size: 1.1em; margin: .4em 0 .3em; }
& pre, & .hanging, & table {
  font: 13px/1.45 var(--mono, ui-monospace, Menlo, Consolas, monospace); }
& pre { color: inherit; background: none; padding: 0; overflow-x: auto; white-space: pre; }
& pre.wraps { white-space: pre-wrap; }
& .gap { height: .8em; }
& .hanging { display: flex; white-space: pre; }
& .hanging > :last-child { white-space: pre-wrap; min-width: 0; overflow-wrap: anywhere; }
& .strong, & .comment { font-weight: bold; }
& .value, & .comment { color: color-mix(in srgb, #00a5c4 65%, currentColor); }
& .remark { color: color-mix(in srgb, #d98a00 65%, currentColor); }
& .row { display: flex; flex-wrap: wrap; gap: .6em 1.6em; margin: .4em 0; }
& .card { border: 1px solid #8886; border-radius: 6px; padding: .4em .8em; min-width: 0; }
& figure { margin: 0; max-width: 100%; overflow-x: auto; }
& figcaption, & small { display: block; width: 0; min-width: max(100%, var(--caption, 15ch)); }
& figcaption { font-size: 13px; margin-bottom: 2px; }
& small, & th { opacity: .75; }
& table { border-collapse: separate; border-spacing: 1px; table-layout: auto; margin: 0; }
& tr { background: none !important; }
& td, & th { padding: 1px 5px; text-align: right; font-weight: normal; white-space: pre; }
& td { border-radius: 2px; box-sizing: content-box; min-width: var(--cell); }
& .blank { background: #8882; }
& .cut { padding: 2px; min-width: 0; }
& img { display: block; max-width: none; margin: 2px 0; image-rendering: pixelated; }
& svg { display: block; max-width: 100%; height: auto; }
& .ramp { display: inline-block; width: 8em; height: .9em; margin: 0 .4em; }
"""
# Doubled, the class outweighs the rules that notebooks have for their own tables.
STYLE = (_STYLE + pickers.STYLE).replace("&", ".tilebasic.tilebasic")


def fragment(document: Section, is_styled: bool = True, columns: int = _SPACE.columns) -> str:
    """A page that has `STYLE` already need not be given it again. `columns` are of text."""
    style = f"<style>{STYLE}</style>" * is_styled
    return f'<div class="tilebasic">{style}{_block(document, columns)}</div>'


def page(document: Section) -> str:
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        '<meta name="color-scheme" content="light dark">'
        f"<title>{escape(document.title or 'TileBASIC')}</title>"
        f"<body>{fragment(document)}</body></html>\n"
    )


def _text(tag: str, text: str, kind: str = "") -> str:
    """Nothing, for no text."""
    return text and _element(tag, escape(text), kind)


def _element(tag: str, content: str, kind: str = "") -> str:
    return f'<{tag} class="{kind}">{content}</{tag}>' if kind else f"<{tag}>{content}</{tag}>"


def _block(block: DocumentBlock, columns: int) -> str:
    match block:
        case Explorer():
            return _explorer(block)
        case Steps():
            return _steps(block, columns)
        case Section(title, blocks):
            parts = (_block(each, columns) for each in blocks)
            return _element("section", _text("h4", title) + "\n".join(parts))
        case str():
            return _text("p", block) or _element("div", "", "gap")
        case Verbatim(text, style, wraps, figure):
            # HTML drops a line feed that opens a <pre>, and gives no height to an empty last line.
            lines = _text("pre", f"\n{text}\n", style + " wraps" * wraps)
            return _block(figure, columns) if figure else lines
        case Hanging(lead, text, style):
            return _element("div", _text("span", lead) + _text("span", text, style), "hanging")
        case LineChart() | BarChart():
            return _svg(lay_out(block))
        case Cards(cards):
            faces = (_text("div", title) + _block(list(panels), columns) for title, panels in cards)
            return _element("div", "".join(_element("div", x, "card") for x in faces), "row")
    return _element("div", "".join(_panel(panel, columns) for panel in block), "row")


def _explorer(block: Explorer) -> str:
    choices = []
    for label, title, maps in block.spots():
        figures = (_text("figcaption", x.title) + pickers.lit_map(x) for x in maps)
        row = _element("div", "".join(_element("figure", x) for x in figures), "row")
        choices.append(pickers.Choice(label, title, _text("div", title, "strong") + row))
    key = "&ensp; ".join(pickers.meaning(text, group) for text, group in block.key.items())
    caption = _element("p", f"{escape(block.caption)}&ensp; {key}")
    return caption + pickers.picker(choices, "explorer", block.columns, previews=True)


def _steps(block: Steps, columns: int) -> str:
    choices = []
    for number, (line, blocks, is_next) in enumerate(block.steps, 1):
        said = "".join(_block(each, columns) for each in blocks)
        said += _text("small", "This line runs next." * is_next)
        view = _element("div", _listing(block, line) + _element("div", said), "beside")
        choices.append(pickers.Choice(str(line), f"step {number}, line {line}", view))
    if len(choices) <= 1:
        return "".join(choice.view for choice in choices)
    return pickers.picker(choices, "steps", chosen=block.first)


def _listing(block: Steps, line: int) -> str:
    """The lines nearest to this one, all as wide as the widest so that nothing moves."""
    near = sorted(sorted(block.listing, key=lambda at: abs(at - line))[:_MOST_LISTED])
    digits, width = len(str(max(block.listing))), max(map(len, block.listing.values()))
    rows = (
        _element(
            "mark" if at == line else "span",
            f"<i>{at:{digits}}</i>  {escape(block.listing[at].ljust(width))}",
        )
        for at in near
    )
    return _element("pre", "".join(rows), "listing")


def _svg(drawing: Drawing) -> str:
    width, height, figures = drawing
    box = f'viewBox="0 0 {width} {height}" width="{width}" height="{height}"'
    style = f'font-size="{FONT_SIZE}" fill="currentColor" stroke-linejoin="round"'
    return f'<svg role="img" {box} {style}>{"".join(map(_figure, figures))}</svg>'


def _figure(figure: Figure) -> str:
    match figure:
        case Stroke(points, colour, width):
            path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
            pen = f'fill="none" stroke="rgb{colour}" stroke-width="{width}"'
            return f'<polyline points="{path}" {pen}/>'
        case Box((x, y), (width, height), colour):
            size = f'width="{width:.1f}" height="{height}"'
            return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="rgb{colour}"/>'
        case Dot((x, y), radius, colour):
            return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="rgb{colour}"/>'
    (x, y), text, anchor = figure
    return f'<text x="{x:.1f}" y="{y:.1f}" dy=".35em" text-anchor="{anchor}">{escape(text)}</text>'


def _panel(panel: Panel, columns: int) -> str:
    """Rows wrap to fit the page. A table that cannot wrap scrolls, rather than lose elements."""
    grid = panel.fit(_SPACE._replace(columns=columns))
    if columns < _SPACE.columns and (grid.is_dots or not grid.is_complete):
        grid = panel.fit(_SPACE)
    body = _dots(grid) if grid.is_dots else _table(grid)
    notes = (_scale(grid.scale) if grid.scale else "") + _text("small", grid.remark)
    words = min(max(len(panel.title), len(grid.remark)), _WIDEST_CAPTION)
    widths = f"--caption:{words}ch;--cell:{grid.cell_width - 1}ch"
    return f'<figure style="{widths}">{_text("figcaption", panel.title)}{body}{notes}</figure>'


def _table(grid: CellGrid) -> str:
    """While a linked cell is pointed at, those of other groups fade."""
    links = np.full(grid.texts.shape, -1) if grid.links is None else grid.links
    groups = np.unique(links[links >= 0])
    if not 1 < groups.size <= _MOST_LINKS:
        return _element("table", "".join(_rows(grid, np.full(links.shape, -1))))
    links = np.where(links < 0, -1, np.searchsorted(groups, links))
    rules = (f".tilebasic table:has(.g{at}:hover) td:not(.g{at})" for at in range(groups.size))
    style = _element("style", ",".join(rules) + "{opacity:.25}")
    return style + _element("table", "".join(_rows(grid, links)))


def _rows(grid: CellGrid, links: NDArray[np.int64]) -> Iterator[str]:
    cut = '<td class="cut"></td>'

    def row(head: str, cells: list[str]) -> str:
        first = _element("th", escape(head)) if grid.row_heads else ""
        parts = (cut * (at in grid.column_cuts) + cell for at, cell in enumerate(cells))
        return _element("tr", first + "".join(parts))

    if grid.column_heads:
        yield row("", [_element("th", escape(head)) for head in grid.column_heads])
    for at, (texts, colours) in enumerate(zip(grid.texts, grid.colours, strict=True)):
        if at in grid.row_cuts:
            yield _element("tr", cut)
        cells = list(map(_cell, texts, colours, links[at]))
        yield row(grid.row_heads[at] if grid.row_heads else "", cells)


def _cell(text: str, colour: Colours, link: int) -> str:
    if text in ("", GAP):
        return _element("td", text)
    kind = f"g{link}" if link >= 0 else ""
    if tuple(colour) == BLANK:  # which would glare on a dark page
        return _element("td", escape(text), f"blank {kind}".strip())
    paint = f"background:{_hex(colour)};color:#{bytes(ink_on(colour)).hex()}"
    kind = kind and f' class="{kind}"'
    return f'<td{kind} style="{paint}">{escape(text)}</td>'


def _hex(colour: Colours) -> str:
    return f"#{colour.tobytes().hex()}"


def _scale(scale: Scale) -> str:
    gradient = f"linear-gradient(90deg,{','.join(map(_hex, scale.colours))})"
    ramp = f'<span class="ramp" style="background:{gradient}"></span>'
    return _element("div", escape(scale.low) + ramp + escape(scale.high))


def _dots(grid: CellGrid) -> str:
    shape = grid.colours.shape[:2]
    height, width = (max(n * max(_DOTS_SIDE // max(shape), 1), _LEAST_SIDE) for n in shape)
    source = f"data:image/png;base64,{base64.b64encode(_png(grid.colours)).decode()}"
    return f'<img alt="{shape[0]} x {shape[1]} dots" src="{source}" {width=} {height=}>'


def _png(pixels: Colours) -> bytes:
    """Written here because Python in a browser has no Pillow."""
    height, width, _ = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with filter 0
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # 8 bits each of R, G and B
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
