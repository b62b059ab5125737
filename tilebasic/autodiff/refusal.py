"""The error for what has no derived gradient."""

from tilebasic.errors import Span, TileBasicError


class NotDifferentiable(TileBasicError):
    """Whoever knows the definition that was called adds how to give it a rule."""

    def __init__(self, what: str, span: Span | None, hint: str = "") -> None:
        super().__init__(f"{what} cannot be differentiated", span, hint)
