"""What the lowering knows while it writes a kernel."""

from collections.abc import Hashable, Sequence

from tilebasic.devices.tileir.arithmetic import Arithmetic
from tilebasic.devices.tileir.dialect import TileValue
from tilebasic.ir.core import ArrayMemory, Kernel, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import users_of
from tilebasic.semantics.dtypes import I32, I64, DType


class KernelWriter(Arithmetic):
    status: TileValue  # a pointer to the launch's `Status`
    launch: TileValue
    block_number: TileValue

    def __init__(self, kernel: Kernel, capability: int) -> None:
        super().__init__()
        self.kernel, self.facts, self.users = kernel, Facts.of(kernel), users_of(kernel)
        self.capability = capability  # 90 for sm_90
        self.pointers: dict[ArrayMemory, TileValue] = {}
        self.held: dict[Value, TileValue] = {}  # an I64 that is known to fit may be held as I32
        # Values of our own that loops and branches must pass on: tokens, and a failed check.
        self.variables: dict[Hashable, TileValue] = {}

    def get(self, value: Value, dtype: DType | None = None) -> TileValue:
        return self.cast(self.held[value], dtype or value.dtype)

    def narrowest(self, values: Sequence[Value]) -> DType:
        """The type in which to work on the I64s among these."""
        return I32 if self.facts.fits_32_bits(*(x for x in values if x.dtype is I64)) else I64
