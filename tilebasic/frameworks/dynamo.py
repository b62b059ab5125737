"""What `torch.compile` reads in place of a call, since it would go on to trace our compiler.

It takes `_in_graph` as one node, and runs that on fake tensors, which leads to `torch.py`.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilebasic.errors import TileBasicError
from tilebasic.frameworks import BY_HANDLE, Function
from tilebasic.runtime.libraries import has_dispatch_mode

torch: Any = sys.modules["torch"]


def call(
    function: Function, args: Sequence[Any], keywords: Mapping[str, Any], backward: bool = False
) -> Any:
    leaves: list[Any] = []
    plain = _plain([*args, *keywords.values()], type(function), leaves)
    kinds = torch.Tensor, int, float, str, torch.dtype, type(None)
    has_tensor = any(isinstance(x, torch.Tensor) for x in leaves)
    if has_tensor and all(isinstance(x, kinds) for x in leaves):
        return _in_graph(function._handle, plain, tuple(keywords), backward)
    return _outside_graph(function, args, keywords, backward)


def backward_of(function: Function) -> Callable[..., Any]:
    """The real one is made when it is first needed, which must not be traced either."""
    return lambda *args, **keywords: call(function, args, keywords, backward=True)


def _plain(value: Any, function: type[Function], leaves: list[Any]) -> Any:
    """With a dict for each function. The other values are appended to `leaves`."""
    if isinstance(value, tuple | list):
        items = [_plain(x, function, leaves) for x in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, function):
        return {"handle": value._handle}
    leaves.append(value)
    return value


def _restored(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(_restored, value))
    return BY_HANDLE[value["handle"]] if isinstance(value, dict) else value


def _call(
    function: Function, args: Sequence[Any], keywords: Mapping[str, Any], backward: bool
) -> Any:
    return (function._backward if backward else function)(*args, **keywords)


def _call_by_handle(handle: str, plain: Sequence[Any], names: Sequence[str], backward: bool) -> Any:
    values, count = _restored(plain), len(plain) - len(names)
    keywords = dict(zip(names, values[count:], strict=True))
    try:
        return _call(BY_HANDLE[handle], values[:count], keywords, backward)
    except TileBasicError as error:
        if not has_dispatch_mode(torch):
            raise
        # This breaks the graph. Then the real call gives its result, or its own error.
        raise NotImplementedError(str(error)) from error


_outside_graph, _untraced = torch.compiler.disable(_call), torch.compiler.disable(_call_by_handle)


def _in_graph(handle: str, plain: Sequence[Any], names: Sequence[str], backward: bool) -> Any:
    return _untraced(handle, plain, names, backward)


torch.compiler.allow_in_graph(_in_graph)
