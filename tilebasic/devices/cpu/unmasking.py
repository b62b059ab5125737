"""Gives a loop that tracks absent lanes a second copy, for the tiles that have none.

    x = A(i, k)
    FOR j = 0 TO 63 : x = x - COLUMN(x[_, j]) * row : x[_, j] = 0 : NEXT

Here the front end carries masks of x round the loop, which cost more than x does. All of them come
from edges such as `ARANGE(64) < N - 64 * i`. If every edge is past its tile, they are constants,
and the simplifier removes them from the copy.
"""

from collections.abc import Sequence
from functools import partial, reduce

from tilebasic.ir import ops
from tilebasic.ir.affine import unbroadcast
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import BOOL

_LONGEST_BODY = 3000  # ops

Truths = dict[Value, bool]  # of the BOOL values that are the same in every lane and iteration


def unmask_loops(kernel: Kernel) -> Kernel:
    return _Unmasker(kernel).run() if any(map(_carried_masks, kernel.walk())) else kernel


def _carried_masks(op: Op) -> list[Value]:
    args = op.body.args if isinstance(op, ops.For | ops.While) else ()
    return [arg for arg in args if arg.shape and arg.dtype is BOOL]


def _inputs(loop: Op) -> list[Op]:
    """The ops outside a loop that compute its BOOL inputs, each after its own inputs."""
    inside = list(loop.walk())
    found, seen = list[Op](), set(inside)
    used = (x for op in inside for x in (*op.operands, *(y for b in op.blocks for y in b.yields)))
    waiting = [(value, False) for value in used]
    while waiting:
        value, is_ready = waiting.pop()
        if is_ready and value.op:
            found.append(value.op)
        elif value.dtype is BOOL and value.op and value.op not in seen and not value.op.blocks:
            seen.add(value.op)
            waiting += [(value, True), *((operand, False) for operand in value.op.operands)]
    return found


def _edge(op: Op) -> Value | None:
    """The limit in `ARANGE(n) < limit`."""
    match op:
        case ops.Map("lt", (Value(op=ops.Iota()), limit)) if not unbroadcast(limit).shape:
            return unbroadcast(limit)
    return None


def _learn(block: Sequence[Op], truths: Truths) -> None:
    for op in block:
        if isinstance(op, ops.For | ops.While):
            _learn_loop(op, truths)
        elif isinstance(op, ops.If):
            for side in op.blocks:
                _learn(side.ops, truths)
            for result, *sides in zip(op.results, op.then.yields, op.otherwise.yields, strict=True):
                if (truth := _common(sides, truths)) is not None:
                    truths[result] = truth
        elif (truth := _truth(op, truths)) is not None and op.result.dtype is BOOL:
            truths[op.result] = truth


def _learn_loop(loop: ops.For | ops.While, truths: Truths) -> None:
    """Supposes that each carried value stays as it starts, and drops those that then do not."""
    steady = [each for each in ops.carried_by(loop) if each[0] in truths]
    while True:
        trial = truths | {arg: truths[init] for init, arg, _, _ in steady}
        _learn(loop.body.ops, trial)
        left = [each for each in steady if trial.get(each[2]) == truths[each[0]]]
        if left == steady:
            truths.update(trial | {result: truths[init] for init, _, _, result in steady})
            return
        steady = left


def _common(values: Sequence[Value], truths: Truths) -> bool | None:
    found = set(map(truths.get, values))
    return found.pop() if len(found) == 1 else None


def _truth(op: Op, truths: Truths) -> bool | None:
    match op:
        case ops.Constant(number):
            return bool(number)
        case ops.Broadcast(source) | ops.Reshape(source) | ops.Permute(source) | ops.Take(source):
            return truths.get(source)
        case ops.Reduce((source,), _, "and" | "or"):
            return truths.get(source)
        case ops.Map("not", (source,)) if source in truths:
            return not truths[source]
        case ops.Map("and" | "or" as function, args):
            decisive = function == "or"
            return decisive if decisive in map(truths.get, args) else _common(args, truths)
        case ops.Map("select", (condition, yes, no)) if condition in truths:
            return truths.get(yes if truths[condition] else no)
        case ops.Map("select", (_, yes, no)):
            return _common([yes, no], truths)
    return None


class _Unmasker(Rewriter):
    truths: Truths | None = None  # while a loop is being copied

    def new(self, old: Value) -> Value:
        if self.truths and old in self.truths:
            return self.b.constant(self.truths[old], BOOL, old.shape)
        return super().new(old)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if self.truths is not None or not (masks := _carried_masks(op)):
            return self.copy(op)
        b, inputs, inside = self.b, _inputs(op), list(op.walk())
        own = {value for block in op.blocks[0].all_blocks() for value in block.own_values()}
        edges = {x.result: at for x in (*inputs, *inside) if (at := _edge(x)) and at not in own}
        truths = dict.fromkeys(edges, True)
        _learn([*inputs, op], truths)
        if not edges or truths.keys().isdisjoint(masks) or len(inside) > _LONGEST_BODY:
            return self.copy(op)
        tests = [b.map("le", mask.size, self.new(limit)) for mask, limit in edges.items()]
        is_inside, sides = reduce(partial(b.map, "and"), tests), (Block(), Block())
        for side, self.truths in zip(sides, (truths, {}), strict=True):
            with b.inside(side):
                side.yields = tuple(self.copy(op))
        self.truths = None
        return b.emit(ops.If(is_inside, *sides, span=op.span))
