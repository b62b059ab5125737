"""The passes that no device owns, on IR that is built by hand."""

import itertools
import random

import pytest

from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder, block_of
from tilebasic.ir.core import ArrayMemory, Block, Kernel, Scalar, Type, Value, View
from tilebasic.ir.evaluate import evaluate_formula, evaluate_setup, formula_of
from tilebasic.ir.facts import Facts
from tilebasic.ir.printer import format_kernel
from tilebasic.ir.simplify import simplify
from tilebasic.ir.verifier import MalformedIR, verify
from tilebasic.semantics.dtypes import F32, I64

BINARY = ["add", "sub", "mul", "min", "max", "floordiv", "mod", "and", "or", "xor", "shl", "shr"]


class Sketch(OpBuilder):
    """A kernel over one size `n`, an input and an output, whose body is being built."""

    def __init__(self, same_memory=False):
        super().__init__()
        self.n = Value(Type(I64), name="n")
        zero, one, self.pad = self.constant(0), self.constant(1), self.constant(0, F32)
        arrays = (
            ArrayMemory("X", F32, 0, 16, True),
            ArrayMemory("Y", F32, 0 if same_memory else 1, 16, True),
        )
        self.x, self.y = (View(array, zero, (self.n,), (one,)) for array in arrays)
        self.block.yields = (one,)
        scalars = (Scalar(self.n, 0, 2**31 - 1),)
        self.kernel = Kernel("Sketch", arrays, scalars, self.block, block_of(Type(I64)))
        self.block = self.kernel.body

    def load(self, at):
        return self.value(ops.Load(self.x, (at,), (4,), self.pad))

    def store(self, value):
        self.emit(ops.Store(self.y, (self.constant(0),), value))

    def simplified(self, kind):
        verify(self.kernel)
        kernel = simplify(self.kernel)
        verify(kernel)
        return [op for op in kernel.body.walk() if isinstance(op, kind)]


def random_arithmetic(seed):
    """A kernel whose setup yields random sums of two scalars, and values that they may have."""
    rng, b = random.Random(seed), OpBuilder()
    scalars, samples = [], []
    for _ in range(2):
        divisor = rng.choice([1, 4, 16])
        low = rng.choice([0, 0, 1, -5, -(2**58)]) * divisor
        high = low + rng.choice([3, 1000, 2**58]) * divisor
        scalars.append(Scalar(Value(Type(I64)), low, high, divisor))
        samples.append([low, high, rng.randrange(low, high, divisor)])
    values = [scalar.value for scalar in scalars]
    for _ in range(14):
        other = rng.choice([rng.choice(values), b.constant(rng.choice([0, 1, -1, 3, 8, 64, -7]))])
        left, right = rng.sample([rng.choice(values), other], 2)
        if rng.random() < 0.2:
            order = b.map(rng.choice(["lt", "le", "eq", "ne"]), left, right)
            values.append(b.map("select", order, *rng.sample(values, 2)))
        else:
            values.append(b.map(rng.choice(BINARY), left, right))
    b.block.yields = tuple(values)
    body = block_of(*[Type(I64)] * len(values))
    return Kernel("Sums", (), tuple(scalars), b.block, body), list(itertools.product(*samples))


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_facts_hold_and_folding_changes_no_value(first):
    for seed in range(first, first + 50):
        kernel, cases = random_arithmetic(seed)
        facts, folded = Facts.of(kernel), simplify(kernel)
        pairs = itertools.permutations(kernel.grid, 2)
        ordered = [(a, b) for a, b in pairs if facts.at_most(a, b)]
        for case in cases:
            known, after = evaluate_setup(kernel, case), evaluate_setup(folded, case)
            assert [known[v] for v in kernel.grid] == [after[v] for v in folded.grid], seed
            assert all(known[a] <= known[b] for a, b in ordered), seed
            for value in kernel.grid:
                (low, high, divisor), number = facts.range(value), int(known[value])
                assert low <= number <= high and number % divisor == 0, seed


@pytest.mark.parametrize(("reach", "checks"), [(0, 0), (1, 1)])
def test_a_check_goes_only_if_the_loop_proves_it(reach, checks):
    b = Sketch()
    with b.inside(block_of(Type(I64))) as body:
        index = b.map("add", body.args[0], reach)
        b.emit(ops.Check(b.map("lt", index, b.n), ("outside",)))
    b.emit(ops.For(b.constant(0), b.map("max", b.n, 0), (), body))
    assert len(b.simplified(ops.Check)) == checks


@pytest.mark.parametrize(("same_memory", "loads"), [(False, 1), (True, 2)])
def test_a_load_is_shared_only_if_nothing_writes_its_memory(same_memory, loads):
    b = Sketch(same_memory)
    for _ in range(2):
        b.store(b.map("add", b.load(b.constant(0)), 1))
    assert len(b.simplified(ops.Load)) == loads


def test_a_carried_value_that_nothing_reads_goes():
    b = Sketch()
    start = b.constant(0, F32, (4,))
    with b.inside(block_of(Type(I64), start.type, start.type)) as body:
        counter, used, unused = body.args
        body.yields = (b.map("add", used, b.load(counter)), b.map("exp", unused))
    b.store(b.emit(ops.For(b.constant(0), b.n, (start, start), body))[0])
    (loop,) = b.simplified(ops.For)
    assert len(loop.results) == 1
    assert [op.function for op in loop.body.ops if isinstance(op, ops.Map)] == ["add"]


def test_what_is_known_at_launch_has_a_formula():
    b = Sketch()
    tiles = b.map("floordiv", b.map("add", b.n, 63), 64)
    assert evaluate_formula(formula_of(b.kernel, tiles), b.kernel, [130]) == 3
    assert formula_of(b.kernel, b.map("add", tiles, b.kernel.body.args[0])) is None


def test_a_formula_is_not_written_out_along_every_path():
    b = Sketch()
    value = b.n
    for _ in range(60):
        value = b.map("add", value, value)
    assert formula_of(b.kernel, value) is None


def test_adding_zero_to_a_float_stays():
    """It turns -0 into 0."""
    b = Sketch()
    b.store(b.map("add", b.load(b.constant(0)), 0.0))
    assert [op.function for op in b.simplified(ops.Map)] == ["add"]


def test_the_verifier_refuses_wrong_types_and_scopes():
    b = Sketch()
    b.store(b.iota((4,)))
    with pytest.raises(MalformedIR, match="ill-typed"):
        verify(b.kernel)

    b = Sketch()
    with b.inside(Block()) as then:
        inner = b.load(b.constant(0))
    b.emit(ops.If(b.map("lt", b.n, 3), then, Block()))
    b.store(inner)
    with pytest.raises(MalformedIR, match="out of scope"):
        verify(b.kernel)


def test_kernels_that_differ_print_differently():
    """The disk cache's key is this text."""
    texts = set()
    for same_memory, number in itertools.product([False, True], [0.0, -0.0, 1e-30]):
        b = Sketch(same_memory)
        b.store(b.constant(number, F32, (4,)))
        texts.add(format_kernel(b.kernel))
    assert len(texts) == 6
