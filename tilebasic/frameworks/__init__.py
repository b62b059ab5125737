"""A call as one operation in the graph of a framework's tracer. No framework is imported here."""

from typing import TYPE_CHECKING, Protocol
from weakref import WeakValueDictionary

from tilebasic.errors import TileBasicError

if TYPE_CHECKING:
    from tilebasic.autograd import Operation


class Function(Protocol):
    """What is needed of a `JitFunction`."""

    _handle: str

    @property
    def _operation(self) -> "Operation": ...

    @property
    def _backward(self) -> "Function": ...

    def __call__(self, /, *args: object, **keywords: object) -> object: ...


BY_HANDLE: WeakValueDictionary[str, Function] = WeakValueDictionary()  # a graph can hold only text


class NotTraceable(TileBasicError):
    def __init__(self, reason: str, hint: str = "call it outside the traced code") -> None:
        super().__init__(f"this call cannot be traced, since {reason}", hint=hint)
