"""Says in C's terms what a tape's guards ask of the arguments, for when one fails.

r5 = r2 & 15;  guard r5 = 0        A->data % 16 == 0
"""

from collections.abc import Iterator, Sequence

from tilebasic.devices.tape import FIRST_INPUT, Playback
from tilebasic.export.interface import Parameter
from tilebasic.ir.symbols import Instruction, number_in
from tilebasic.runtime.words import ArrayKind
from tilebasic.semantics.dtypes import F64, I64

_LONGEST = 100  # characters of a condition that is worth showing
_INFIX = {"add": "+", "sub": "-", "mul": "*", "floordiv": "/", "mod": "%", "and": "&", "or": "|"}
_INFIX |= {"shl": "<<", "shr": ">>", "lt": "<", "eq": "=="}
_OPPOSITE = {"lt": ">=", "eq": "!="}


def requirements(tape: Playback, parameters: Sequence[Parameter]) -> Iterator[tuple[int, str]]:
    """The place of each guard among the checks, and words to follow "needs"."""
    texts, owners = dict[int, str](), dict[int, dict[str, None]]()
    addresses, floats = dict[int, dict[str, None]](), set[int]()
    for name, kind, first, _ in parameters:
        words = [name]
        if isinstance(kind, ArrayKind):
            fields = (f"{field}[{n}]" for field in ("shape", "strides") for n in range(kind.rank))
            words = [f"{name}->{field}" for field in ("data", *fields)]
            addresses[FIRST_INPUT + first] = {name: None}
        elif kind.dtype.is_float:
            floats.add(FIRST_INPUT + first)
        for register, word in enumerate(words, FIRST_INPUT + first):
            texts[register], owners[register] = word, {name: None}
    made: dict[int, Instruction] = {}

    def text(operand: int) -> str:
        if operand < 0:
            return str(tape.constants[~operand])
        known = texts.get(operand, "…")
        return f"({known})" if operand in made and made[operand].operation in _INFIX else known

    for at, instruction in enumerate(tape.instructions[: tape.first_step - 1]):
        operation, result, operands = instruction
        if operation != "guard":
            made[result], parts = instruction, list(map(text, operands))
            mask = tape.constants[~operands[-1]] if operands[-1] < 0 else -2
            if operation == "and" and mask > 0 == mask & mask + 1:
                texts[result] = f"{parts[0]} % {mask + 1}"
            elif operation in _INFIX:
                texts[result] = f" {_INFIX[operation]} ".join(parts)
            else:
                texts[result] = f"{operation}({', '.join(parts)})"
            texts[result] = texts[result][: _LONGEST + 1]
            for table in (owners, addresses):
                table[result] = {key: None for x in operands for key in table.get(x, ())}
            continue
        value, (low, high) = operands[0], (tape.constants[~x] for x in operands[1:])
        subject, maker = texts.get(value, "…"), made.get(value)
        if len(addresses.get(value, ())) > 1:
            apart = " and ".join(addresses[value])
            yield at, f"{apart} to overlap only as they did when it was exported"
        elif len(subject) > _LONGEST:
            yield at, f"sizes and strides of {' and '.join(owners[value])} like those exported"
        elif maker and maker.operation in _OPPOSITE and low == high:
            sign = _INFIX[maker.operation] if low else _OPPOSITE[maker.operation]
            yield at, f" {sign} ".join(map(text, maker.operands))
        elif value in floats:
            yield at, f"{subject} == {number_in(low, F64)}"
        else:
            yield at, _range(subject, low, high)


def _range(subject: str, low: int, high: int) -> str:
    least, greatest = I64.limits
    if low == high:
        return f"{subject} == {low}"
    if low == least or high == greatest:
        return f"{subject} <= {high}" if low == least else f"{subject} >= {low}"
    return f"{low} <= {subject} <= {high}"
