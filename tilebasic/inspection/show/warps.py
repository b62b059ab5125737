"""SHOW BANKS and SHOW SECTORS: where each thread of a warp goes, at each line's worst access."""

from dataclasses import dataclass

import numpy as np

from tilebasic.devices.reports import format_block
from tilebasic.errors import TileBasicError
from tilebasic.inspection.trace.report import Trace
from tilebasic.inspection.trace.warps import BANK_BYTES, BANKS, SECTOR_BYTES, WarpAccess, WarpCost
from tilebasic.inspection.watching import Indices
from tilebasic.ir.threads import WARP
from tilebasic.render.colours import distinct
from tilebasic.render.document import Document, DocumentBlock
from tilebasic.render.panels import CellGrid, Panel, Space
from tilebasic.semantics.formatting import plural


def warps_of(trace: Trace, is_shared: bool) -> Document:
    costs = [cost for cost in trace.warps if cost.is_shared == is_shared]
    unit, memory = ("bank", "shared") if is_shared else ("sector", "global")
    if not costs:
        return Document(f"{trace.kernel} touches no {memory} memory.", [])
    blocks = [block for cost in costs for block in _pictures(cost, cost.worst)]
    return Document(f"{trace.kernel}: each thread's {unit}, in each line's costliest warp", blocks)


def require_threads(traces: list[Trace]) -> list[Trace]:
    if kept := [trace for trace in traces if trace.issue]:
        return kept
    hint = "the compiler places a tile kernel's threads, and EXPLAIN draws that"
    raise TileBasicError("banks and sectors are drawn for a THREAD KERNEL", hint=hint)


def _pictures(cost: WarpCost, access: WarpAccess) -> list[DocumentBlock]:
    if cost.is_shared:
        words = access.addresses // BANK_BYTES
        rows, units = {"bank": words % BANKS}, plural(access.units, "pass", "passes")
        if access.units > 1:
            # A bank serves its words one after another, each to all the threads that want it.
            wanted = np.unique(words)
            earlier = (wanted < words[:, None]) & (wanted % BANKS == words[:, None] % BANKS)
            rows["pass"] = earlier.sum(1) + 1
    else:
        rows, units = {"sector": access.addresses // SECTOR_BYTES}, plural(access.units, "sector")
    where = f"warp {access.warp} of {format_block(access.block)}"
    panel = _ThreadColumns("", access.warp * WARP + access.lanes, rows)
    return ["", f"line {cost.line} {cost.access}: {units}, in {where}", [panel]]


@dataclass(frozen=True)
class _ThreadColumns(Panel):
    """A column for each thread, wrapped to fit. In a row, equal numbers share a colour."""

    threads: Indices
    rows: dict[str, Indices]

    def fit(self, space: Space) -> CellGrid:
        numbers = np.array([self.threads, *self.rows.values()])
        groups = np.array([np.unique(row, return_inverse=True)[1] for row in numbers])
        groups[0] = -1
        heads, count = ["thread", *self.rows], len(self.threads)
        most = max((space.columns - len("thread ")) // (len(str(numbers.max())) + 1), 1)
        across = min(count, 1 << most.bit_length() - 1)
        bands, padding = -(-count // across), ((0, 0), (0, -count % across))
        texts = np.pad(numbers.astype(str), padding, constant_values="")
        links = np.pad(np.broadcast_to(groups[1], groups.shape), padding, constant_values=-1)
        return CellGrid(
            distinct(np.vstack(np.hsplit(np.pad(groups, padding), bands))),
            np.vstack(np.hsplit(texts, bands)),
            row_heads=heads * bands,
            row_cuts=frozenset(range(len(heads), len(heads) * bands, len(heads))),
            links=np.vstack(np.hsplit(links, bands)),
        )
