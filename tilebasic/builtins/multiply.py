"""Matrix products."""

from tilebasic.builtins.declaration import builtin
from tilebasic.operations.builder import Builder
from tilebasic.operations.products import multiply
from tilebasic.semantics.dtypes import F32
from tilebasic.values.core import NONE, Numeric, Term


@builtin(
    "Multiply",
    "MMA(a, b, acc[, ascale, bscale])",
    "Matrix multiply-accumulate: acc + a @ b, on tensor cores where the types allow. a and b "
    "share a type or are both narrow, and may have leading batch axes. It accumulates in F32; "
    "in F64 for F64, and in I32 for 8-bit integers, or in I64 if both of their arrays are long "
    "enough to overflow I32. A scale multiplies a block of its factor, and each of its extents "
    "divides the factor's: ascale is M x K/32 for the MX formats. Either may be NONE.",
    "a = RESHAPE(F16(ARANGE(4)), 2, 2)\nPRINT MMA(a, a, 10)",
    "12  13\n16  21",
)
def mma(
    builder: Builder, a: Term, b: Term, acc: Term, ascale: Term = NONE, bscale: Term = NONE
) -> Numeric:
    scales = () if ascale is bscale is NONE else (ascale, bscale)
    return multiply(builder, a, b, builder.data(acc), "MMA", scales)


@builtin(
    "Multiply",
    "TF32(x)",
    "Rounds to TF32: an F32 with a 10-bit mantissa. A GPU multiplies F32 on its tensor cores "
    "only if both operands are wrapped in TF32.",
    'PRINT TF32(1 + 2 ^ -12); " "; TF32(1.5)',
    "1 1.5",
)
def tf32(b: Builder, x: Term) -> Numeric:
    from tilebasic.ir.tf32 import rounded_to_tf32  # which would slow a start

    return b.as_tf32(rounded_to_tf32(b, b.convert(b.data(x), F32)))
