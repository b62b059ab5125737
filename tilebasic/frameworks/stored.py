"""A call as text, for a graph to hold. A saved graph needs nothing else in order to make the call.

    {"format": 1, "function": "Scale 0 eNpr...", "part": "call",
     "arguments": [["tensor", 0], ["constant", 3], ["mark", 0], ["constant", "by"]],
     "results": [["array", "float32", [0]]]}

That is `Scale(x, by=3)`. Its tensors, and the numbers that vary, are the operator's own arguments.
A function is its name, a serial number and its pickle, which holds only source text.
"""

import base64
import io
import itertools
import pickle
import zlib
from typing import Any

from tilebasic.errors import TileBasicError
from tilebasic.frameworks import Function
from tilebasic.runtime.direct import CLOSE, NAMES, OPEN_LIST, OPEN_TUPLE

FORMAT = 1
MARKS = (NAMES, OPEN_LIST, OPEN_TUPLE, CLOSE)

# They are never dropped, since a graph may outlive all else that refers to its functions.
_functions: dict[str, Function] = {}
_keys: dict[Function, str] = {}


def key_of(function: Function) -> str:
    """The same in each run of a script, so that compiled graphs are found in torch's caches."""
    if function not in _keys:
        operation = function._operation
        is_stored = isinstance(operation.device, str | None)
        data = zlib.compress(pickle.dumps(function, 4)) if is_stored else b""
        name, text = operation.routine.name, base64.b64encode(data).decode()
        # One text is two functions if a file that it imports has changed in between.
        keys = (f"{name} {serial} {text}" for serial in itertools.count())
        _keys[function] = next(k for k in keys if _functions.setdefault(k, function) is function)
    return _keys[function]


def function_of(key: str) -> Function:
    if key not in _functions:
        name, _, text = key.split(" ")
        if not text:
            raise TileBasicError(f"{name} was saved for a device that only its own process had")
        function = _Unpickler(io.BytesIO(zlib.decompress(base64.b64decode(text)))).load()
        _functions.setdefault(key, function)
    return _functions[key]


class _Unpickler(pickle.Unpickler):
    """A saved program may be a stranger's, so it can name none of Python's functions."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "getattr"):
            return lambda function, name: function.backward
        if (module, name) != ("tilebasic.api", "unpickle"):
            raise TileBasicError(f"a saved call names {module}.{name}, which is not a kernel")
        return super().find_class(module, name)
