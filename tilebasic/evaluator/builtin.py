"""A built-in function, as the evaluator calls it. `builtins/` declares them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tilebasic.errors import TileBasicError
from tilebasic.operations.builder import Builder
from tilebasic.semantics.dtypes import DType
from tilebasic.semantics.formatting import plural
from tilebasic.values.core import Place, Term


@dataclass(frozen=True, eq=False)
class Builtin:
    """`build` takes the builder, then the arguments. It takes ALONG if it has an `along`.

    If its `type` is keyword-only, a type may stand before the arguments: `ZEROS(F64, 3)`.
    """

    name: str
    group: str
    signature: str
    help: str
    example: str  # a whole program
    output: str  # what that prints
    build: Callable[..., Term | None]
    aliases: tuple[str, ...] = ()
    only: Literal["host", "kernel", None] = None
    bare: bool = False  # its name alone calls it, as with PI
    has_effects: bool = False  # it matters when it is called, or how often
    place: Literal["written", "read", "unchecked", None] = None  # its first argument is a `Place`

    @cached_property
    def _python_signature(self) -> inspect.Signature:
        return inspect.signature(self.build)

    @cached_property
    def _accepted_forms(self) -> set[tuple[object, ...]]:
        return set()

    @property
    def takes_along(self) -> bool:
        return "along" in self._python_signature.parameters

    @cached_property
    def takes_type(self) -> bool:
        parameter = self._python_signature.parameters.get("type")
        return parameter is not None and parameter.kind is parameter.KEYWORD_ONLY

    def check_written_call(self, count: int, keywords: Sequence[str]) -> None:
        """As `check_call`, where it is not known whether the first argument is a type."""
        if self.takes_type and count:
            with suppress(TileBasicError):
                return self.check_call(count - 1, ("type", *keywords))
        return self.check_call(count, keywords)

    def check_call(self, count: int, keywords: Sequence[str] = ()) -> None:
        """Refuse a call with `count` positional arguments and these named ones, unless they fit."""
        form = (count, *keywords)
        if form in self._accepted_forms:
            return
        named = dict.fromkeys(map(_parameter, keywords))
        try:
            self._python_signature.bind(*range(count + 1), **named)
        except TypeError:
            raise self._misfit(count, keywords) from None
        if len(named) < len(keywords):
            raise self._misfit(count, keywords)
        self._accepted_forms.add(form)

    def order_of(self, keywords: Sequence[str]) -> list[int]:
        """The positions of named arguments, in the order of their parameters."""
        names = list(self._python_signature.parameters)
        places = [names.index(_parameter(keyword.lower())) for keyword in keywords]
        return sorted(range(len(places)), key=places.__getitem__)

    def _misfit(self, count: int, keywords: Sequence[str]) -> TileBasicError:
        hint = f"write {self.signature}"
        _, *parameters = self._python_signature.parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        for keyword in keywords:
            if _parameter(keyword) not in names:
                what = "ALONG" if keyword == "along" else f"an argument named {keyword}"
                if self.takes_along and keyword in ("axis", "axes"):
                    hint = f"an axis is given with ALONG: {self.signature}"
                return TileBasicError(f"{self.name} does not take {what}", hint=hint)
            if _parameter(keyword) in (p.name for p in parameters[:count] if keyword != "along"):
                return TileBasicError(f"{self.name} is given {keyword} twice", hint=hint)
        given = count + len(set(keywords) - {"along"})
        if self.takes_along and given == 2:
            hint = f"an axis is given with ALONG: {self.signature}"
        return TileBasicError(f"{self.name} cannot take {plural(given, 'argument')}", hint=hint)

    def __call__(
        self, builder: Builder, args: Sequence[Term | Place], keywords: Mapping[str, Term]
    ) -> Term | None:
        if (
            args
            and self.takes_type
            and "type" not in keywords
            and isinstance(first := args[0], DType)
        ):
            args, keywords = args[1:], {"type": first, **keywords}
        self.check_call(len(args), tuple(keywords))
        return self.build(builder, *args, **{_parameter(k): x for k, x in keywords.items()})


def _parameter(keyword: str) -> str:
    """The Python name of what a signature spells `path$` or `L`."""
    return "layout" if keyword == "l" else keyword.removesuffix("$")
