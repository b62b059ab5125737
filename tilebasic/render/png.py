"""Draws a document as a PNG file."""

import io
import textwrap
from collections.abc import Sequence
from itertools import accumulate, groupby

from PIL import Image, ImageDraw, ImageFont, ImageOps

from tilebasic.render.blocks import Cards, DocumentBlock, Hanging, Section, Verbatim
from tilebasic.render.charts import BarChart, LineChart
from tilebasic.render.colours import ink_on
from tilebasic.render.panels import GAP, CellGrid, Panel, Scale, Space
from tilebasic.render.shapes import FONT_SIZE, Box, Dot, Drawing, Point, Stroke, Words, lay_out
from tilebasic.render.streams import wrapped

_SPACE = Space(columns=180, lines=48, across=1024, down=1024)
_MARGIN, _CUT, _CELL_HEIGHT, _LEAST_DOTS_SIDE = 16, 6, 24, 512
_PITCH, _LINE_HEIGHT = 9, 18  # of text whose columns line up
_WRAP = 110  # characters in a line of text
_CARDS_WIDTH = 1000
_PAPER, _INK, _FAINT, _FRAME = "white", (20, 20, 20), (120, 120, 120), (208, 208, 208)
_FONT = ImageFont.load_default(14)
_FINER = 4  # Words are drawn this much larger and shrunk, since a small font spaces them unevenly.
_WORDS_FONT, _TITLE_FONT = (ImageFont.load_default(size * _FINER) for size in (14, 20))


def draw_png(document: Section) -> bytes:
    file = io.BytesIO()
    ImageOps.expand(_block(document), _MARGIN, _PAPER).save(file, "PNG")
    return file.getvalue()


def _block(block: DocumentBlock) -> Image.Image:
    match block:
        case Section(title, blocks):
            parts = [_text(title, font=_TITLE_FONT)]
            for is_text, run in groupby(blocks, lambda x: x and isinstance(x, str | Hanging)):
                parts.append(_joined(list(map(_block, run)), 1, 0 if is_text else _MARGIN // 2))
            return _joined(parts, axis=1, gap=_MARGIN // 2)
        case str():
            return _text(block)
        case Verbatim(text, _, wraps, figure):
            text = wrapped(text, _WRAP) if wraps else text
            return _block(figure) if figure else _joined([*map(_fixed, text.split("\n"))], 1, 0)
        case Hanging(lead, text):
            return _joined([_fixed(lead), _text(text)], axis=0, gap=0)
        case LineChart() | BarChart():
            return _chart(lay_out(block))
        case Cards():
            return _cards(block)
    return _joined(list(map(_panel, block)), axis=0, gap=2 * _MARGIN)


def _chart(drawing: Drawing) -> Image.Image:
    """Drawn large and shrunk, since Pillow does not smooth lines."""

    def fine(*points: Point) -> list[Point]:
        return [(x * _FINER, y * _FINER) for x, y in points]

    image = Image.new("RGB", (drawing.width * _FINER, drawing.height * _FINER), _PAPER)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(FONT_SIZE * _FINER)
    for figure in drawing.figures:
        match figure:
            case Stroke(points, colour, width):
                draw.line(fine(*points), colour, int(width * _FINER))
            case Box((x, y), (width, height), colour):
                draw.rectangle(fine((x, y), (x + width, y + height)), colour)
            case Dot((x, y), radius, colour):
                draw.ellipse(fine((x - radius, y - radius), (x + radius, y + radius)), colour)
            case Words(at, text, anchor):
                side = {"start": "l", "middle": "m", "end": "r"}[anchor]
                draw.text(fine(at)[0], text, _INK, font, f"{side}m")
    return image.reduce(_FINER)


def _fixed(line: str) -> Image.Image:
    """Pillow's one font is proportional, so each character is centred in a column."""
    image = Image.new("RGB", (len(line) * _PITCH, _LINE_HEIGHT), _PAPER)
    for at, character in enumerate(line):
        ImageDraw.Draw(image).text(((at + 0.5) * _PITCH, 0), character, _INK, _FONT, "ma")
    return image


def _cards(row: Cards) -> Image.Image:
    faces = [
        _joined([_text(title), _block(list(panels))], axis=1, gap=2) for title, panels in row.cards
    ]
    size = (max(face.width for face in faces), max(face.height for face in faces))
    framed = []
    for face in faces:
        blank = Image.new("RGB", size, _PAPER)
        blank.paste(face)
        framed.append(ImageOps.expand(ImageOps.expand(blank, _MARGIN // 2, _PAPER), 1, _FRAME))
    across = max(_CARDS_WIDTH // framed[0].width, 1)
    shelves = [framed[at : at + across] for at in range(0, len(framed), across)]
    return _joined([_joined(shelf, 0, _MARGIN // 2) for shelf in shelves], 1, _MARGIN // 2)


def _joined(parts: Sequence[Image.Image], axis: int, gap: int) -> Image.Image:
    """Side by side for axis 0, and one under another for axis 1."""
    starts = [0, *accumulate(part.size[axis] + gap for part in parts)]
    along, other = starts[-1] - gap, max(part.size[1 - axis] for part in parts)
    joined = Image.new("RGB", (other, along) if axis else (along, other), _PAPER)
    for start, part in zip(starts, parts, strict=False):
        joined.paste(part, (0, start) if axis else (start, 0))
    return joined


def _text(
    words: str,
    ink: tuple[int, int, int] = _INK,
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont = _WORDS_FONT,
    wrap: int = _WRAP,
) -> Image.Image:
    lines = textwrap.wrap(words, wrap)
    height = int(font.getbbox("Ag")[3]) + 3 * _FINER
    width = max((int(font.getlength(line)) for line in lines), default=0) + 2 * _FINER
    image = Image.new("RGB", (width, max(len(lines) * height, 1)), _PAPER)
    for at, line in enumerate(lines):
        ImageDraw.Draw(image).text((0, at * height), line, ink, font)
    return image.reduce(_FINER)


def _panel(panel: Panel) -> Image.Image:
    grid = panel.fit(_SPACE)
    body = _dots(grid) if grid.is_dots else _cells(grid)
    wrap = max(body.width // 7, 32)
    parts = [_text(panel.title, wrap=wrap), body, *([_scale(grid.scale)] if grid.scale else [])]
    return _joined([*parts, _text(grid.remark, _FAINT, wrap=wrap)], axis=1, gap=4)


def _dots(grid: CellGrid) -> Image.Image:
    image = Image.fromarray(grid.colours)
    zoom = max(_LEAST_DOTS_SIDE // max(image.size), 1)
    size = (max(image.width * zoom, _CELL_HEIGHT), max(image.height * zoom, _CELL_HEIGHT))
    return image.resize(size, Image.Resampling.NEAREST)


def _scale(scale: Scale) -> Image.Image:
    ramp = Image.fromarray(scale.colours[None]).resize((160, 16), Image.Resampling.BILINEAR)
    return _joined([_text(scale.low), ramp, _text(scale.high)], axis=0, gap=6)


def _cells(grid: CellGrid) -> Image.Image:
    def widest(texts: Sequence[str]) -> int:
        return max((int(_FONT.getlength(text)) + 10 for text in texts), default=0)

    width = max(widest([*grid.texts.flat, *grid.column_heads]), _CELL_HEIGHT)
    left, top = widest(grid.row_heads), _CELL_HEIGHT * bool(grid.column_heads)
    down, across = grid.texts.shape
    xs = [left + j * width + _CUT * sum(c <= j for c in grid.column_cuts) for j in range(across)]
    ys = [top + i * _CELL_HEIGHT + _CUT * sum(c <= i for c in grid.row_cuts) for i in range(down)]
    image = Image.new("RGB", (xs[-1] + width, ys[-1] + _CELL_HEIGHT), _PAPER)
    draw, middle = ImageDraw.Draw(image), _CELL_HEIGHT // 2
    for x, head in zip(xs, grid.column_heads, strict=False):
        draw.text((x + width // 2, middle), head, _FAINT, _FONT, "mm")
    for y, head in zip(ys, grid.row_heads, strict=False):
        draw.text((left - 6, y + middle), head, _FAINT, _FONT, "rm")
    for y, texts, colours in zip(ys, grid.texts, grid.colours, strict=True):
        for x, text, colour in zip(xs, texts, colours, strict=True):
            if text not in ("", GAP):
                draw.rectangle((x, y, x + width - 2, y + _CELL_HEIGHT - 2), tuple(colour.tolist()))
            draw.text((x + width // 2, y + middle), text, ink_on(colour), _FONT, "mm")
    return image
