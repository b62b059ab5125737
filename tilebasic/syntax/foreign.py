"""The names that other BASICs, NumPy, Triton and CUDA use, with what to write here.

Error hints and HELP both look them up. `np.maximum`, `MAXIMUM` and `tl.maximum` find one entry.
"""

import re
from typing import NamedTuple

from tilebasic.semantics.dtypes import DType


class Advice(NamedTuple):
    hint: str
    topic: str  # the page of HELP that says more


MODULES = frozenset({"NP", "NUMPY", "TL", "TRITON", "CT", "TORCH", "MATH", "CP", "JNP", "CUDA"})

# Each line has the names, then the topic, then the hint.
_TABLE = r"""
DO LOOP REPEAT UNTIL | WHILE | a loop is WHILE … WEND or FOR … NEXT
SELECT CASE ON SWITCH | IF | choose with IF … ELSEIF … END IF
ELIF | IF | write ELSEIF
DEF LAMBDA __device__ | FUNCTION | write FUNCTION F(x) … RETURN … END FUNCTION
DECLARE | FUNCTION | a definition may stand anywhere at the top level, and needs no DECLARE
SWAP | LET | write a, b = b, a
REDIM ERASE | DIM | use DIM again to make a new array
OPTION | DIM | indices always start at 0, and a name must have a value before it is read
TAB SPC | PRINT | a comma in PRINT moves to the next zone of 14 columns
UBOUND LBOUND | SIZE | the indices of an axis run from 0 to SIZE(A, axis) - 1
USING | USING | write PRINT USING "##.##"; x, with no brackets round the format
CONTINUE | CONTINUE | write CONTINUE FOR or CONTINUE WHILE
BREAK | EXIT | write EXIT FOR or EXIT WHILE
LN logf __logf | LOG | the natural logarithm is LOG
arcsin asinf | ASIN | write ASIN(x)
arccos acosf | ACOS | write ACOS(x)
__popc bit_count bitwise_count | POPCOUNT | write POPCOUNT(x)
multi_processor_count multiProcessorCount | SMS | SMS is the number of SMs or cores
ATAN ARCTAN | ATN | write ATN
arctan2 | ATAN2 | write ATAN2(y, x)
POW power powf square | ^ | a power is written a ^ b
FIX TRUNC | types | I64(x) rounds toward zero
range static_range | FOR | a loop is FOR i = 0 TO n - 1, and ARANGE(n) holds 0 to n - 1
maximum fmax fmaxf | MAX | the greater of two values is MAX(a, b)
minimum fmin fminf | MIN | the lesser of two values is MIN(a, b)
amax | MAX | write MAX(x), or MAX(x ALONG axis)
amin | MIN | write MIN(x), or MIN(x ALONG axis)
dot mm bmm einsum | MMA | the matrix product is a @ b, and MMA(a, b, acc) adds it to acc
dot_scaled mma_scaled scaled_mm | MMA | write MMA(a, b, acc, ascale, bscale)
mma_sync wmma | MMA | MMA(a, b, acc) multiplies tiles on the tensor cores
outer | COLUMN | write COLUMN(a) * b
clip | CLAMP | write CLAMP(x, low, high)
sign | SGN | write SGN(x)
absolute fabs fabsf | ABS | write ABS(x)
expf __expf | EXP | write EXP(x)
sqrtf | SQR | write SQR(x)
rsqrtf | RSQRT | write RSQRT(x)
rint around | ROUND | write ROUND(x)
remainder fmod | MOD | write a MOD b
floor_divide | \ | write a \ b
logical_and logical_or logical_not bitwise_and bitwise_or | AND | write AND, OR or NOT
average | MEAN | write MEAN(x), or MEAN(x ALONG axis)
count_nonzero | SUM | write SUM(x <> 0)
allclose isclose | CLOSE | CLOSE(a, b) tells whether two arrays agree
concatenate concat hstack vstack | CAT | write CAT(a, b ALONG axis)
T mT trans swapaxes | TRANSPOSE | TRANSPOSE(x) swaps the last two axes, and PERMUTE any
flatten ravel | RESHAPE | write RESHAPE(x, -1)
expand_dims unsqueeze squeeze newaxis | RESHAPE | write RESHAPE(x, shape…), or COLUMN(v)
broadcast_to expand | BROADCAST | write BROADCAST(x, shape…)
flip | slice | write x[SIZE(x) - 1 TO 0 STEP -1]
take | gather | write x[indices]
copy clone | LET | assignment copies: B = A
array asarray tensor | literal | an array is written [1, 2, 3] or [[1, 0], [0, 1]]
zeros_like empty_like | DIM | write DIM B LIKE A
ones_like full_like | FULL | write FULL(value, SHAPE(A))
inv | INVERSE | Solve(A, EYE(SIZE(A, 0))) is a matrix's inverse, and Solve(A, b) solves a system
repr | REPR$ | write REPR$(x)
seed manual_seed | RANDOMIZE | write RANDOMIZE seed
ndim | RANK | write RANK(x)
numel | SIZE | write SIZE(x)
strides | STRIDE | write STRIDE(A)
dtype | TYPEOF | write TYPEOF(x)
astype to | CAST | a type's name is its cast, as in F16(x)
keepdims keep_dims keepdim | ALONG | a reduction ALONG an axis always keeps it, at size 1
program_id blockIdx | BID | a block's coordinate is BID(axis)
num_programs num_blocks gridDim | BLOCKS | the number of blocks is BLOCKS(axis)
threadIdx | TID | in a THREAD KERNEL, a thread's coordinate is TID(axis)
blockDim | THREADS | in a THREAD KERNEL, THREADS x, y sets the size of a block
warpSize | warp | a warp has 32 threads
__syncthreads __syncwarp debug_barrier | SYNC | in a THREAD KERNEL, write SYNC
__shared__ | SHARED | in a THREAD KERNEL, write SHARED S(extents)
__global__ jit | KERNEL | write KERNEL Name(X(N), OUT Y(N)) … END KERNEL
__shfl_sync __shfl_xor_sync __shfl_down_sync __shfl_up_sync | SHUFFLE | write SHUFFLE(x, lane)
atomicAdd atomicSub | ATOMIC_ADD | write ATOMIC_ADD(A[i], v)
atomicMax | ATOMIC_MAX | write ATOMIC_MAX(A[i], v)
atomicMin | ATOMIC_MIN | write ATOMIC_MIN(A[i], v)
atomicAnd | ATOMIC_AND | write ATOMIC_AND(A[i], v)
atomicOr | ATOMIC_OR | write ATOMIC_OR(A[i], v)
atomicXor | ATOMIC_XOR | write ATOMIC_XOR(A[i], v)
atomicExch atomic_xchg | ATOMIC_SWAP | write ATOMIC_SWAP(A[i], v)
atomicCAS | ATOMIC_CAS | write ATOMIC_CAS(A[i], old, new)
cudaMalloc cudaFree | DIM | DIM makes an array, which is freed when nothing names it
cudaMemcpy cudaDeviceSynchronize | kernel | arrays move to the device and back when needed
load make_block_ptr make_tensor_descriptor | TILE | after TILE A(64), A(i) reads tile i
store | TILE | after TILE A(64), A(i) = t stores tile i
other padding_mode | PAD | PAD gives the value that is read past an array's edge
constexpr | CONST | write CONST before the parameter
autotune | CHOOSE | CHOOSE lists a constant's alternatives, and TUNE times them
num_warps num_stages __launch_bounds__ | HINT | write HINT WARPS = 8, STAGES = 3
next_power_of_2 | NEXTPOW2 | write NEXTPOW2(n)
associative_scan | SCAN | write SCAN(F, x ALONG axis)
printf device_print static_print | PRINT | write PRINT, in a kernel too
device_assert static_assert | ASSERT | write ASSERT, in a kernel too
"""
# These are spelt alike, and lack only their module or their dot.
_ALIKE = """\
ZEROS ONES FULL ARANGE RAND RANDN SIZE SHAPE STRIDE CDIV ABS FLOOR CEIL ROUND SQRT RSQRT EXP EXP2
LOG LOG2 SIN COS TAN SINH COSH TANH ERF ISNAN CLAMP WHERE CAST SUM PROD MIN MAX MEAN ANY ALL ARGMIN
ARGMAX REDUCE CUMSUM CUMPROD SORT ARGSORT RESHAPE TRANSPOSE PERMUTE CAT MMA BID ATOMIC_ADD
ATOMIC_MIN ATOMIC_MAX ATOMIC_CAS MatMul Softmax Sigmoid Relu Gelu
LOG10 LOG1P EXPM1 ASIN ACOS HYPOT ERFC ISINF LINSPACE EYE VAR STD MEDIAN ROLL NONZERO"""

TYPES = {dtype.numpy_name.upper(): dtype for dtype in DType} | {
    "INTEGER": DType.I32,
    "LONG": DType.I64,
    "HALF": DType.F16,
    "FP16": DType.F16,
    "FP32": DType.F32,
    "SINGLE": DType.F32,
    "FLOAT": DType.F32,
    "DOUBLE": DType.F64,
    "BOOLEAN": DType.BOOL,
}
ADVICE = {
    **{name.upper(): Advice(f"write {name}(…)", name) for name in _ALIKE.split()},
    **{name: Advice(f"write {name}", name) for name in ("PI", "INF", "NAN")},
    **{name: Advice(f"the type is {dtype}", "types") for name, dtype in TYPES.items()},
    **{
        name.upper(): Advice(hint, topic)
        for names, topic, hint in (row.split(" | ") for row in _TABLE.strip().split("\n"))
        for name in names.split()
    },
}
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*")


def advice_on(text: str) -> Advice | None:
    """For a name that may have dots, as `np.linalg.dot`, `A.shape` and `threadIdx.x` have."""
    found = _DOTTED.search(text)
    first, *rest = found[0].upper().split(".") if found else [""]
    is_axis = rest in (["X"], ["Y"], ["Z"])
    return ADVICE.get(rest[-1] if rest and not is_axis else first)


def hint_for(name: str) -> str:
    """For a word that is no statement, function or array. A letter is more likely a variable."""
    advice = ADVICE.get(name.upper())
    return advice.hint if advice and len(name) > 1 else ""


def hint_at_dot(row: str, column: int) -> str:
    before = re.search(r"[\w.]*$", row[max(column - 100, 0) : column - 1])
    owner = before[0] if before else ""
    advice = advice_on(f"{owner if owner[:1].isalpha() else 'x'}{row[column - 1 :]}")
    if owner.upper() in MODULES:
        return f"there are no modules: {advice.hint if advice else 'HELP lists the functions'}"
    if advice and owner.upper().endswith(("IDX", "DIM")):
        return advice.hint
    usual = "write SIZE(A), SHAPE(A) or TRANSPOSE(A)"
    return f"values have no fields: {advice.hint if advice else usual}"
