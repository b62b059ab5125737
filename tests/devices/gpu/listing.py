"""The instructions and the loops of machine code."""

import re

from tilebasic.devices.cuda.sass import assemble

_LINE = re.compile(r"^(?:(\.L_x_\d+):|\s+/\*[0-9a-f]+\*/\s+(@!?\w+\s+)?([\w.]+)([^;]*);)", re.M)
_TARGET = re.compile(r"\.L_x_\d+")


class Listing:
    """Of PTX that must assemble with no warning, and keep all its values in registers."""

    def __init__(self, ptx, arch):
        code = assemble(ptx, arch)
        assert (code.stack_bytes, code.spilled_bytes, code.warnings) == (0, 0, ())
        self.opcodes = []  # with their modifiers, such as LDG.E.128
        labels, jumps_back, last_exit = {}, [], 0
        for label, guard, opcode, operands in _LINE.findall(code.text):
            if label:
                labels[label] = len(self.opcodes)
                continue
            self.opcodes.append(opcode)
            target = _TARGET.search(operands) if opcode.startswith("BRA") else None
            if target and target[0] in labels:
                jumps_back.append((range(labels[target[0]], len(self.opcodes)), guard))
            elif opcode == "EXIT":
                last_exit = len(self.opcodes)
        # Rare paths are set after the end, and their jumps back into the code are not loops.
        self.loops = [loop for loop, guard in jumps_back if guard or loop.stop < last_exit]

    def count(self, pattern, within=None):
        """How many opcodes start with a regular expression."""
        places = range(len(self.opcodes)) if within is None else within
        return sum(bool(re.match(pattern, self.opcodes[at])) for at in places)

    def innermost_loops(self, pattern):
        """The loops that hold such an opcode, and no smaller loop that does."""
        found = [loop for loop in self.loops if self.count(pattern, loop)]
        return [
            loop
            for loop in found
            if not any(other != loop and other[0] in loop and other[-1] in loop for other in found)
        ]
