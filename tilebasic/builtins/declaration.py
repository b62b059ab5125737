"""One declaration drives a built-in's calls, errors, help and documentation."""

from collections.abc import Callable
from typing import Any, TypeVar

from tilebasic.evaluator.builtin import Builtin
from tilebasic.values.core import Term

_F = TypeVar("_F", bound=Callable[..., Term | None])


BUILTINS: dict[str, Builtin] = {}  # by name and by alias


def builtin(
    group: str, signature: str, help: str, example: str, output: str, **options: Any
) -> Callable[[_F], _F]:
    """Declare the built-in whose name starts `signature`. `options` are fields of `Builtin`."""

    def declare(build: _F) -> _F:
        name = signature.replace("[", "(").partition("(")[0].strip()
        declared = Builtin(name, group, signature, help, example, output, build, **options)
        BUILTINS.update(dict.fromkeys((name, *declared.aliases), declared))
        return build

    return declare
