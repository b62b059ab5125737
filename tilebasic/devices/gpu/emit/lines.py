"""Debug locations, which LLVM turns into PTX's `.loc` and ptxas into a line table.

Line n stands for `State.places[n - 1]`, so no file's name or text gets into the code.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from tilebasic.devices.gpu.emit.code import B32, Code
from tilebasic.devices.gpu.emit.state import State
from tilebasic.errors import Span
from tilebasic.ir.core import Op

_FORMAT_VERSION = 3  # of LLVM's debug information
_WARN_ON_CONFLICT = 2


@contextmanager
def located(s: State, op: Op) -> Iterator[None]:
    """What is emitted here belongs to the op's line, if the target asks for lines at all."""
    code, outer = s.code, s.code.debug_metadata
    if s.target.marks_lines:
        code.debug_metadata = _location(code, s.places, op.span)
    yield
    if s.target.marks_lines:
        code.debug_metadata = outer or _location(code, s.places, None)


def _location(code: Code, places: list[Span], span: Span | None) -> ir.DIValue:
    line = span and Span(span.source, span.line, 1, span.line, 1)
    if line and line not in places:
        places.append(line)
    scope = code.function.metadata.get("dbg") or _describe(code.function)
    fields = {"line": places.index(line) + 1 if line else 0, "scope": scope}
    return code.module.add_debug_info("DILocation", fields)


def _describe(function: ir.Function) -> ir.DIValue:
    module, add = function.module, function.module.add_debug_info
    file = add("DIFile", {"filename": "kernel", "directory": ""})
    language, kind = ir.DIToken("DW_LANG_C"), ir.DIToken("DebugDirectivesOnly")
    unit = add("DICompileUnit", {"language": language, "file": file, "emissionKind": kind}, True)
    signature = add("DISubroutineType", {"types": module.add_metadata([])})
    fields = {"name": function.name, "file": file, "type": signature, "unit": unit}
    scope = add("DISubprogram", {**fields, "isDefinition": True}, True)
    function.set_metadata("dbg", scope)
    module.add_named_metadata("llvm.dbg.cu", unit)
    flag = [B32(_WARN_ON_CONFLICT), "Debug Info Version", B32(_FORMAT_VERSION)]
    module.add_named_metadata("llvm.module.flags", flag)
    return scope
