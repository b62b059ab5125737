"""TRACE: a picture of which tiles each block read and wrote."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilebasic.devices.reports import block_coordinates, format_block
from tilebasic.inspection.calls import KernelCall, format_chosen, format_grid
from tilebasic.inspection.forecast import Forecast
from tilebasic.inspection.trace.instructions import Instructions, Issue, Timeline, resident_warps
from tilebasic.inspection.trace.traffic import ArrayTraffic, Touched, Traffic
from tilebasic.inspection.trace.warps import SECTOR_BYTES, WarpCost, WarpCosts
from tilebasic.inspection.units import format_bytes, format_figure
from tilebasic.inspection.waiting import Stuck, Waiting
from tilebasic.inspection.watching import WatchedLaunch
from tilebasic.ir.core import Shape
from tilebasic.ir.threads import WARP
from tilebasic.render.blocks import Explorer, Spot
from tilebasic.render.document import Card, Cards, Document, DocumentBlock, Drawable
from tilebasic.render.panels import SKETCH_COLUMNS, Labels, Panel, Sketch
from tilebasic.semantics.formatting import format_shape
from tilebasic.values.core import HostArray

_NOBODY, _SEVERAL = -1, -2
_SKETCH_LINES = 8
_BLOCK_LINES = 36  # for all the blocks that are drawn
_MOST_SPOTS = (12, 16)  # rows and columns of blocks to point at
_COLOURS = {"read": 0, "written": 1, "both": 4}
_HALO, _HALO_COLOUR = 4, 2  # its code in a sketch, and its colour
_MOST_LISTED = 3  # tiles that are named one by one


@dataclass(frozen=True)
class Trace(Drawable):
    """What TRACE found for one launch."""

    kernel: str
    grid: Shape
    chosen: Mapping[str, object]  # the values of its CHOOSE constants
    arrays: dict[str, ArrayTraffic]
    operations: int  # by MMA
    warps: list[WarpCost]  # only a thread kernel has any
    issue: Issue | None  # likewise

    @property
    def bytes_read(self) -> int:
        return sum(part.read * part.dtype.size for part in self.arrays.values())

    @property
    def bytes_written(self) -> int:
        return sum(part.written * part.dtype.size for part in self.arrays.values())

    def document(self) -> Document:
        grid, chosen = self.grid, format_chosen(self.chosen)
        title = f"{self.kernel}: {format_grid(grid)}" + f", with {chosen}" * bool(chosen)
        blocks: list[DocumentBlock] = []
        if parts := [part for part in self.arrays.values() if part.read or part.written]:
            overview = [panel for part in parts for panel in _overview(part, grid)]
            blocks = [_explorer(parts, grid), "", "All blocks together", overview, ""]
        return Document(title, [*blocks, *_totals(self)], lines=12)


def trace(call: KernelCall) -> tuple[Trace, tuple[HostArray, ...]]:
    """Runs the call, which writes its arrays. Also gives the OUT arrays that it left out."""
    launch = WatchedLaunch(call)
    kernel, traffic, warps = launch.kernel, Traffic(launch), WarpCosts(launch)
    counts, timeline = Instructions(), Timeline(kernel)
    of_threads = [warps, counts, timeline] if kernel.threads else []
    try:
        launch.run([traffic, Waiting(kernel), Forecast(), *of_threads])
    except Stuck as stuck:
        raise stuck.finding.as_error() from None
    arrays = {part.name: part for part in traffic.arrays.values()}
    chosen = dict(launch.recording.lowered.chosen)
    issue = None
    if kernel.threads:
        issue = Issue(counts.issued, counts.executed, timeline.cycles, resident_warps(kernel))
    result = Trace(kernel.name, launch.grid, chosen, arrays, traffic.operations, warps.costs, issue)
    return result, launch.made


def _flat(part: ArrayTraffic, tiles: NDArray[np.generic]) -> NDArray[np.generic]:
    """On one or two axes: any others are stacked down the page."""
    return tiles.reshape(-1, part.counts[-1]) if math.prod(part.counts[:-1]) > 1 else tiles


def _explorer(parts: list[ArrayTraffic], grid: Shape) -> Explorer:
    """The blocks lie as in the grid, with any axes before the last stacked down the page."""
    count, width = math.prod(grid), grid[-1]
    most_rows, most_columns = _MOST_SPOTS
    if count == width:
        numbers, columns = list(range(min(count, most_rows * most_columns))), 0
    else:
        rows, columns = min(count // width, most_rows), min(width, most_columns)
        numbers = [row * width + column for row in range(rows) for column in range(columns)]

    def spots() -> list[Spot]:
        return [
            Spot(",".join(map(str, b)), format_block(b), [_sketch(part, b) for part in parts])
            for b in (block_coordinates(number, grid) for number in numbers)
        ]

    caption = "Point at a block to light its tiles."
    if len(numbers) < count:
        caption += f" These are {len(numbers)} of the {count:,}."
    still = list(_blocks(parts, grid))
    has_halo = _has_halo(parts, [block_coordinates(number, grid) for number in numbers])
    key = _COLOURS | ({"halo": _HALO_COLOUR} if has_halo else {})
    return Explorer("", still, caption=caption, key=key, spots=spots, columns=columns)


def _has_halo(parts: list[ArrayTraffic], blocks: list[Shape]) -> bool:
    return any(part.halo(block) for part in parts for block in blocks)


def _blocks(parts: list[ArrayTraffic], grid: Shape) -> Iterator[DocumentBlock]:
    count = math.prod(grid)
    height = 2 + min(max(math.prod(part.counts[:-1]) for part in parts), _SKETCH_LINES)
    most = max(_BLOCK_LINES // height, 4)
    numbers = range(count) if count <= most else [*range(most - 1), count - 1]
    blocks = [block_coordinates(number, grid) for number in numbers]
    is_small = all(
        math.prod(part.counts[:-1]) <= _SKETCH_LINES and part.counts[-1] <= SKETCH_COLUMNS
        for part in parts
    )
    cell = "each tile" if is_small else "each tile, or for neighbours if they do not all fit"
    halo = " h is the halo, of which a little is read." * _has_halo(parts, blocks)
    yield f"A cell for {cell}: r is read, W is written, and B is both.{halo}"
    yield Cards([Card(format_block(b), [_sketch(part, b) for part in parts]) for b in blocks])
    if count > most:
        yield f"The other {count - most:,} are not drawn."


def _sketch(part: ArrayTraffic, block: Shape) -> Sketch:
    read, written = (sorted(who.get(block, ())) for who in (part.readers, part.writers))
    codes = np.zeros(math.prod(part.counts), np.uint8)
    halo = part.halo(block) - set(written)
    read = [tile for tile in read if tile not in halo]
    codes[list(halo)] = _HALO
    codes[read] |= 1
    codes[written] |= 2
    words = [
        f"{verb} {_name_tiles(part, tiles)}"
        for verb, tiles in (("reads", read), ("writes", written))
        if tiles
    ]
    if read and read == written:
        words = [f"updates {_name_tiles(part, read)}"]
    title = ", ".join(words) + " and a halo" * bool(halo) or f"none of {part.name}"
    groups = (
        -1,
        *_COLOURS.values(),
        _HALO_COLOUR,
        *_COLOURS.values(),
    )  # neighbours' codes are ORed
    return Sketch(title, codes.reshape(-1, part.counts[-1]), ".rWBhrWB", groups, _SKETCH_LINES)


def _name_tiles(part: ArrayTraffic, tiles: list[int]) -> str:
    name, index = part.name, np.unravel_index(tiles, part.counts)
    is_tiled = part.declared_tile is not None
    if not is_tiled and max(part.tile) > 1:
        return f"in {name}"
    opening, closing = "()" if is_tiled else "[]"
    ends = [(at.min(), at.max()) for at in index]
    if math.prod(high - low + 1 for low, high in ends) == len(tiles):
        boxes = [[f"{low} TO {high}" if low < high else low for low, high in ends]]
    elif len(tiles) <= _MOST_LISTED:
        boxes = [list(at) for at in zip(*index, strict=True)]
    else:
        return f"{len(tiles):,} {'tiles' if is_tiled else 'elements'} of {name}"
    return " ".join(f"{name}{opening}{', '.join(map(str, box))}{closing}" for box in boxes)


def _overview(part: ArrayTraffic, grid: Shape) -> Iterator[Panel]:
    name, size = part.name, math.prod(part.counts)
    each = f"tile of {format_shape(part.declared_tile or part.tile)}"
    each = "element" if max(part.tile) == 1 else each if part.declared_tile else f"part{each[4:]}"
    if part.read:
        readers = _flat(part, _count(part.readers, size))
        groups = np.where(readers, 0, -1)
        yield Labels(f"{name}: how many blocks read each {each}", readers, groups, _spell_count)
    if part.written:
        writers = np.full(size, _NOBODY)
        for block, tiles in part.writers.items():
            writers[list(tiles)] = np.ravel_multi_index(block, grid)
        writers[_count(part.writers, size) > 1] = _SEVERAL
        remarks = {_NOBODY: ". is none", _SEVERAL: "* is several"}

        def spell(number: int) -> str:
            coordinates = ",".join(map(str, block_coordinates(int(number), grid)))
            return remarks[number][0] if number < 0 else coordinates

        remark = ", ".join(text for code, text in remarks.items() if code in writers)
        title, shown = f"{name}: which block wrote each {each}", _flat(part, writers)
        yield Labels(title, shown, shown, spell, remark=remark)


def _count(touched: Touched, size: int) -> NDArray[np.int64]:
    every = np.fromiter((tile for tiles in touched.values() for tile in tiles), np.int64)
    return np.bincount(every, minlength=size)


def _spell_count(count: int) -> str:
    return str(count) if count else "."


def _totals(traffic: Trace) -> Iterator[str]:
    for part in traffic.arrays.values():
        moves = [
            f"{count:,} {'element' if count == 1 else 'elements'} {verb} "
            f"({format_figure(count / math.prod(part.shape))} x its size)"
            for verb, count in (("read", part.read), ("written", part.written))
            if count
        ]
        yield f"{part.name}: {' and '.join(moves) or 'not touched'}"
    read, written = traffic.bytes_read, traffic.bytes_written
    yield f"Total: {format_bytes(read)} read, {format_bytes(written)} written"
    if traffic.operations and read + written:
        intensity = format_figure(traffic.operations / (read + written))
        count = f"{traffic.operations:,} operations"
        yield f"MMA: {count}, overhang included; {intensity} for each byte"
    if traffic.issue:
        yield from traffic.issue.lines()
    if traffic.warps:
        yield f"By warps of {WARP} threads; a sector is {SECTOR_BYTES} bytes of global memory:"
        yield from map(str, traffic.warps)
