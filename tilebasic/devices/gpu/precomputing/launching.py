"""The launches of a kernel whose operands may be precomputed."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from tilebasic.devices.base import ArrayRef, Executable, Launch, Workspace
from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.precomputing.offers import Offer, choose
from tilebasic.devices.tape import Tape
from tilebasic.errors import DoesNotFit
from tilebasic.ir.core import Kernel, Number
from tilebasic.ir.symbols import for_speed


class Precomputer(Executable):
    """Each form of the kernel is compiled when a launch first takes it."""

    def __init__(
        self,
        kernel: Kernel,
        offers: Sequence[Offer],
        target: Target,
        compile_: Callable[[Kernel], Executable],
    ) -> None:
        self._kernel, self._offers, self._target, self._compile = kernel, offers, target, compile_
        self._forms: dict[tuple[int, ...], list[Executable]] = {(): []}

    @cached_property
    def _whole(self) -> Executable:
        return self._compile(self._kernel)

    def launch(
        self, arrays: Sequence[ArrayRef], scalars: Sequence[Number], stream: int = 0
    ) -> None:
        self._whole.launch(arrays, scalars, stream)

    def record(self, tape: Tape, arrays: Sequence[ArrayRef], scalars: Sequence[Any]) -> None:
        self._whole.record(tape, arrays, scalars)

    def split_launch(
        self, arrays: Sequence[ArrayRef], scalars: Sequence[Any], workspace: Workspace
    ) -> list[Launch]:
        pick = partial(choose, self._offers, self._kernel)
        chosen = pick(list(map(for_speed, scalars))) and pick(scalars)
        if not (codes := self._form(tuple(chosen))):
            return [(self._whole, arrays)]
        sizes = [tiles * self._offers[at].tile_bytes for at, tiles in chosen.items()]
        whole = workspace(sum(sizes))
        parts = [whole._replace(pointer=whole.pointer + sum(sizes[:n])) for n in range(len(sizes))]
        *earlier, main = codes
        filling = [(code, [*arrays, part]) for code, part in zip(earlier, parts, strict=True)]
        return [*filling, (main, [*arrays, *parts])]

    def _form(self, chosen: tuple[int, ...]) -> list[Executable]:
        """The main kernel is last. There are none if the kernel is to stay whole."""
        if chosen not in self._forms:
            from tilebasic.devices.gpu.precomputing.candidates import Candidates
            from tilebasic.devices.gpu.precomputing.splitting import split

            candidates = Candidates(self._kernel, self._target)
            earlier, main = split(candidates.kernel, [candidates.found[at] for at in chosen])
            try:
                self._forms[chosen] = [*map(self._compile, (*earlier, main))]
            except DoesNotFit:  # as a tile that was made in registers may not, in shared memory
                self._forms[chosen] = []
        return self._forms[chosen]
