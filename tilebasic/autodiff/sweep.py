"""Runs a block's ops forward again, without their effects, and then their rules in reverse.

A store gives its value a gradient, each op passes its result's on to its operands, and a load's
goes to memory. An IF or a FOR is reversed in the same way inside a new IF or FOR, which first
computes its body's values again. A loop's carried values cannot be computed again, so the forward
loop writes them to a *tape*. Only those that a rule reads stay there once dead code is removed:

    acc = acc + x * w          no tape, since the rules need only x and w
    h = h * gate + x           a tape of h, which the gradient of `gate` needs

If no bound on a loop's iterations is known at launch, the tape has a fixed length. The loop is then
reversed a piece at a time, from its end, and each piece is first reached again from its start.
"""

from collections.abc import Callable, Sequence

from tilebasic.autodiff.activity import Read, Write
from tilebasic.autodiff.analysis import Analysis
from tilebasic.autodiff.gradients import Gradient
from tilebasic.autodiff.guesses import GUESS
from tilebasic.autodiff.memory import GradientArray, GradientWriter
from tilebasic.autodiff.rules import RULES, Rule, lanes_of
from tilebasic.autodiff.scratch import BackwardBuilder, Scratch
from tilebasic.autodiff.sharing import Path, shape_of
from tilebasic.autodiff.trips import TripBounds
from tilebasic.ir import ops
from tilebasic.ir.builder import block_of
from tilebasic.ir.core import Block, Op, Type, Value
from tilebasic.ir.gradient_rule import WithRule
from tilebasic.ir.hazards.dependence import indices_of
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import BOOL, I64

_PIECE_ELEMENTS, _SHORTEST_PIECE, _LONGEST_PIECE = 1 << 18, 16, 4096


class Sweep(Rewriter):
    b: BackwardBuilder

    def __init__(
        self, b: BackwardBuilder, analysis: Analysis, gradients: Sequence[GradientArray]
    ) -> None:
        """`b` must be building the backward kernel's `setup`."""
        super().__init__(analysis.kernel, b)
        self._analysis, self._sharing, self._activity = (
            analysis,
            analysis.sharing,
            analysis.activity,
        )
        self._trips = TripBounds(b, self._sharing, self.new)
        self._gradients: dict[Value, Gradient] = {}  # of the forward kernel's values
        self._loops: dict[Op, ops.For] = {}  # the latest copy of each
        self._keeps_checks = False
        self.takes_gradients_out = bool(analysis.consumed)
        self.writers = {
            array: GradientWriter(b, self._sharing, gradient, self.new)
            for array, gradient in zip(analysis.reads, gradients, strict=True)
        }
        self.extents = self.inline(self.kernel.setup, ())
        self.guesses: list[Value] = []  # whether each was right, in the latest block

    def block(self, coordinates: Sequence[Value]) -> list[tuple[Read, Value]]:
        """One block of the forward kernel. Gives the gradients that its strip is to sum."""
        body = self.kernel.body
        guesses = [op for op in body.ops if isinstance(op, ops.Check) and op.message == GUESS]
        self._keeps_checks = not guesses and self._analysis.may_keep_checks()
        self.inline(body, coordinates)
        self._keeps_checks, self.guesses = False, [self.new(op.condition) for op in guesses]
        for writer in self.writers.values():
            writer.start()
        self.backward(body)
        return [share for writer in self.writers.values() for share in writer.finish()]

    # ------------------------------------------------------------ forward

    def rewrite(self, op: Op) -> Sequence[Value]:
        is_dropped = isinstance(op, ops.Check) and not self._keeps_checks
        if is_dropped or isinstance(op, ops.Store | ops.Scatter | ops.Print):
            return ()
        if isinstance(op, WithRule):
            return list(map(self.new, op.values))
        results = self.copy(op)
        copy = self.b.block.ops[-1]
        if isinstance(copy, ops.For):
            self._loops[op] = copy
        elif isinstance(copy, ops.Access) and copy.view.array in self._analysis.outs:
            self.b.stale_reads.append(copy)
        elif isinstance(op, ops.Mma) and op.result in self._activity.may_be_discarded:
            self.b.partly_discarded.add(copy)
        return results

    # ------------------------------------------------------------ backward

    def backward(self, block: Block) -> None:
        for op in filter(self._activity.is_involved, reversed(block.ops)):
            self.b.span = op.span
            if isinstance(op, ops.For):
                self._reverse_loop(op)
            elif isinstance(op, ops.If):
                self._reverse_branch(op)
            elif isinstance(op, WithRule):
                shares = self.inline(op.rule, list(map(self._take, op.results)))
                for value, share in zip(op.inputs, shares, strict=True):
                    self._add(value, Gradient(share))
            elif isinstance(op, Write):
                self._reverse_write(op)
            elif gradient := self._gradients.pop(op.result, None):
                self._pass_on(op, gradient)

    def _pass_on(self, op: Op, gradient: Gradient) -> None:
        b, rule = self.b, RULES[type(op)]
        assert isinstance(rule, Rule)
        if isinstance(op, Read) and op in self._activity.reads:
            self.writers[op.view.array].add(op, gradient.clean(b))
        sources = self._activity.sources(op)
        if isinstance(op, ops.Map) and op.function == "mul" and len(sources) > len(set(op.args)):
            sources, gradient = sources[:1], gradient.times(b, 2)
        for at, source in sources:
            self._add(source, rule.share(b, self.new(op.result).op, gradient, at))

    def _add(self, value: Value, gradient: Gradient | None) -> None:
        if gradient and value in self._activity.values:
            before = self._gradients.get(value)
            self._gradients[value] = before.plus(self.b, gradient) if before else gradient

    def _take(self, value: Value) -> Value:
        gradient = self._gradients.pop(value, None)
        return gradient.clean(self.b) if gradient else self._zero(value)

    def _zero(self, value: Value) -> Value:
        return self.b.constant(0, value.dtype.widened, value.shape)

    # ------------------------------------------------------------ writes

    def _reverse_write(self, op: Write) -> None:
        b, new = self.b, op.with_operands(self.new)
        zero = b.constant(0, op.value.dtype)
        if op not in self._analysis.overwriters and not isinstance(op, ops.Atomic):
            gradient = self._taken_out(new, zero)
        elif isinstance(new, ops.Store):
            gradient = b.value(ops.Load(new.view, new.origin, new.value.shape, zero))
        else:
            gradient = b.value(ops.Gather(new.view, new.indices, zero))
        for later in self._analysis.overwriters.get(op, ()):
            own, theirs = self._sharing.paths[op], self._sharing.paths[later]
            apart = tuple(step for step in theirs if step not in own)
            gradient = self._not_overwritten(gradient, lanes_of(b, new), later, apart)
        self._add(op.value, Gradient(b.cast(gradient, op.value.dtype.widened)))

    def _taken_out(self, op: Write, zero: Value) -> Value:
        """Of lanes that scatter to one element, the last goes first, as it is likeliest to win."""
        b, shape = self.b, op.value.shape

        def flipped(x: Value) -> Value:
            if not (shape and isinstance(op, ops.Scatter)):
                return x
            mirror = (b.map("sub", n - 1, b.iota(shape, axis)) for axis, n in enumerate(shape))
            return b.value(ops.Take(x, tuple(mirror)))

        lanes = tuple(map(flipped, lanes_of(b, op)))
        return flipped(b.value(ops.Atomic(op.view, "swap", lanes, b.broadcast(zero, shape))))

    def _not_overwritten(
        self, kept: Value, lanes: Sequence[Value], store: Write, path: Path
    ) -> Value:
        """With zeros in the lanes that a later store hits. The loops around that are run again."""
        b = self.b
        if not path:
            is_hit = b.constant(True, BOOL)
            for lane, start, n in zip(lanes, indices_of(store), shape_of(store) or (), strict=True):
                within = b.map("sub", lane, self.new(start))
                is_hit = b.map(
                    "and", is_hit, b.map("and", b.map("le", 0, within), b.map("lt", within, n))
                )
            return b.map("select", is_hit, 0, kept)
        (owner, block), inner = path[0], path[1:]
        if isinstance(owner, ops.If):
            taken = self.new(owner.condition)
            with b.branch(taken if block is owner.then else b.map("not", taken), kept) as results:
                self.inline(block, ())
                results.append(self._not_overwritten(kept, lanes, store, inner))
            return results[0]
        assert isinstance(owner, ops.For)
        with b.inside(block_of(*(x.type for x in (*block.args, kept)))) as body:
            following = self.inline(block, body.args[:-1])
            body.yields = (*following, self._not_overwritten(body.args[-1], lanes, store, inner))
        inits = (*map(self.new, owner.inits), kept)
        return b.emit(ops.For(self.new(owner.start), self.new(owner.stop), inits, body))[-1]

    # ------------------------------------------------------------ control

    def _reverse_branch(self, op: ops.If) -> None:
        b, outer, sides = self.b, self._gradients, []
        given = [outer.pop(result, None) for result in op.results]
        for old in op.blocks:
            self._gradients = {}
            with b.inside(Block()) as block:
                self.inline(old, ())
                for value, gradient in zip(old.yields, given, strict=True):
                    self._add(value, gradient)
                self.backward(old)
            sides.append((block, self._gradients))
        used = list(dict.fromkeys(value for _, gradients in sides for value in gradients))
        for block, self._gradients in sides:
            with b.inside(block):
                block.yields = tuple(map(self._take, used))
        self._gradients, b.span = outer, op.span
        results = b.emit(ops.If(self.new(op.condition), sides[0][0], sides[1][0]))
        for value, result in zip(used, results, strict=True):
            self._add(value, Gradient(result))

    def _reverse_loop(self, op: ops.For) -> None:
        b, loop = self.b, self._loops[op]
        carried = [each for each in ops.carried_by(op) if each[1] in self._activity.values]
        args = [inside for _, inside, _, _ in carried]
        for _, inside, _, after in carried:
            self._add(inside, self._gradients.pop(after, None))
        with b.inside(b.setup):
            trips = self._trips.most_trips(op) if op.inits else b.constant(0)
        length = _PIECE_ELEMENTS // max(sum(init.size for init in op.inits), 1)
        length = min(max(length, _SHORTEST_PIECE), _LONGEST_PIECE)
        tapes = [b.scratch(x.name or "tape", x.type, trips or length) for x in op.body.args[1:]]

        def one_piece(number: Value) -> None:
            stop = b.map("sub", loop.stop, b.map("mul", number, length))
            start = b.map("max", b.map("sub", stop, length), loop.start)
            state = b.emit(ops.For(loop.start, start, loop.inits, self.copy_block(op.body, None)))
            piece = ops.For(start, stop, state, self.copy_block(op.body, None))
            b.emit(piece)
            self._reverse_taped(op, piece, tapes, args)

        if trips:
            self._reverse_taped(op, loop, tapes, args)
        else:
            count = b.map("add", b.map("sub", loop.stop, loop.start), length - 1)
            self._repeat(b.map("floordiv", count, length), args, one_piece)
        for before, inside, _, _ in carried:
            self._add(before, self._gradients.pop(inside))

    def _reverse_taped(
        self, op: ops.For, loop: ops.For, tapes: Sequence[Scratch], args: Sequence[Value]
    ) -> None:
        """`loop` is a copy of `op` that has run. `args` are the active ones of `op`'s body."""
        b = self.b
        with b.inside(Block()) as taping:
            for tape, value in zip(tapes, loop.body.args[1:], strict=True):
                b.put(tape, value, b.map("sub", loop.body.args[0], loop.start))
        loop.body.ops[:0] = taping.ops
        following = dict(zip(op.body.args[1:], op.body.yields, strict=True))
        count = b.map("sub", loop.stop, loop.start)

        def one_trip(number: Value) -> None:
            trip = b.map("sub", b.map("sub", count, 1), number)
            self.inline(op.body, [b.map("add", loop.start, trip), *(b.get(x, trip) for x in tapes)])
            for arg, gradient in [(arg, self._gradients.pop(arg)) for arg in args]:
                self._add(following[arg], gradient)
            self.backward(op.body)

        self._repeat(count, args, one_trip)

    def _repeat(
        self, count: Value, carried: Sequence[Value], step: Callable[[Value], None]
    ) -> None:
        """A loop that carries the gradients of `carried`, and sums any others that `step` gives."""
        b, outer, span = self.b, self._gradients, self.b.span
        inits = list(map(self._take, carried))
        with b.inside(block_of(Type(I64), *(init.type for init in inits))) as body:
            number, *args = body.args
            self._gradients = dict(zip(carried, map(Gradient, args), strict=True))
            step(number)
            flows = list(zip(carried, inits, args, map(self._take, carried), strict=True))
            for value in list(self._gradients):
                share = self._take(value)
                total = Value(share.type)
                with b.inside(b.setup):
                    zero = b.constant(0, share.dtype)
                flows.append((value, zero, total, b.map("add", total, share)))
        self._gradients, b.span = outer, span
        for value, init, arg, following in flows:
            if following is arg:  # it is the same in every trip, as a plain accumulator's is
                b.adopt(ops.Cast(init, init.dtype), arg)
                self._add(value, Gradient(init))
        flows = [flow for flow in flows if flow[3] is not flow[2]]
        body.args, body.yields = (number, *(x[2] for x in flows)), tuple(x[3] for x in flows)
        starts = tuple(b.broadcast(init, arg.shape) for _, init, arg, _ in flows)
        results = b.emit(ops.For(b.constant(0), count, starts, body))
        for (value, *_), result in zip(flows, results, strict=True):
            self._add(value, Gradient(result))
