"""The variables of one running program, FUNCTION, SUB or kernel."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from tilebasic.operations.builder import Builder
from tilebasic.syntax import ast
from tilebasic.values.core import Resolver, Term


@dataclass(eq=False)
class Frame:
    """All is keyed by names in upper case."""

    resolve: Resolver
    label: str = ""  # the definition's name
    variables: dict[str, Any] = field(default_factory=dict)
    declared: set[str] = field(default_factory=set)  # parameters, DIMs and VIEWs: they hide calls
    constants: set[str] = field(default_factory=set)
    borrowed: dict[str, str] = field(default_factory=dict)  # array parameters and views, as spelt


class Unsettled(ABC):
    """What a kernel's variable holds when reading it may be an error."""

    def peek(self) -> Term | None:
        """What it holds if it is set, with no check."""
        return None

    @abstractmethod
    def settle(self, b: Builder, name: ast.Name) -> Term: ...
