"""The frame of a pass: copy a kernel op by op, and let a subclass replace some."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Effect, Kernel, Op, Type, Value


class Rewriter:
    def __init__(self, kernel: Kernel, builder: OpBuilder | None = None) -> None:
        self.kernel = kernel
        self.b = builder or OpBuilder()
        self.replacements: dict[Value, Value] = {}

    def run(self) -> Kernel:
        with self.b.inside(Block()) as setup:
            setup.yields = self.inline(self.kernel.setup, ())
            body = self.copy_block(self.kernel.body, None)
        return replace(self.kernel, setup=setup, body=body)

    def new(self, old: Value) -> Value:
        return self.replacements.get(old, old)

    def rewrite(self, op: Op) -> Sequence[Value]:
        """Build what stands for an op of the old kernel, and return its results."""
        return self.copy(op)

    def argument_type(self, old: Value) -> Type:
        return old.type

    def entering(self, block: Block, owner: Op | None) -> None:
        """Called on a new block before it is filled. `owner` has its new operands."""

    def copy(self, op: Op) -> Sequence[Value]:
        new = op.with_operands(self.new)
        for name, part in op.parts().items() if op.blocks else ():
            if isinstance(part, Block):
                setattr(new, name, self.copy_block(part, new))
        return self.b.emit(new)

    def copy_block(self, old: Block, owner: Op | None) -> Block:
        block = Block(tuple(Value(self.argument_type(arg), name=arg.name) for arg in old.args))
        with self.b.inside(block):
            self.entering(block, owner)
            block.yields = self.inline(old, block.args)
        return block

    def inline(self, old: Block, args: Sequence[Value]) -> tuple[Value, ...]:
        """Rewrite a block's ops into the current block, and return what it yields."""
        self.replacements.update(zip(old.args, args, strict=True))
        for op in old.ops:
            self.b.span = op.span
            for before, after in zip(op.results, self.rewrite(op), strict=True):
                self.replacements[before] = after
                if after.op and not isinstance(after.op, ops.Constant):
                    after.name = after.name or before.name
        return tuple(map(self.new, old.yields))


def users_of(kernel: Kernel) -> dict[Value, list[Op]]:
    """Each value's users, once for each use. A yield is a use by the block's owner."""
    users: dict[Value, list[Op]] = defaultdict(list)
    for op in kernel.walk():
        for value in (*op.operands, *(v for block in op.blocks for v in block.yields)):
            users[value].append(op)
    return users


def written_groups(kernel: Kernel) -> set[int]:
    """The overlap groups that the kernel may write. All other memory is constant to it."""
    accesses = (op for op in kernel.walk() if isinstance(op, ops.Access))
    return {op.view.array.group for op in accesses if Effect.WRITE in op.effect}
