"""The one op that is only in a kernel which is about to be differentiated. No device sees it."""

from dataclasses import dataclass

from tilebasic.ir.core import Block, Op, Type, Value


@dataclass(eq=False)
class WithRule(Op):
    """Gives `values` as they are. `rule` takes their gradients, and yields those of `inputs`."""

    inputs: tuple[Value, ...]
    values: tuple[Value, ...]
    rule: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.rule,)

    def result_types(self) -> tuple[Type, ...]:
        return tuple(value.type for value in self.values)
