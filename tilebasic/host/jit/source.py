"""The text of a Python function, and what each of its lines stands for."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tilebasic.host.jit.profile import Types
from tilebasic.host.jit.views import Unusual
from tilebasic.syntax import ast
from tilebasic.values.core import Routine


class Untranslatable(Exception):
    """This expression or statement is the evaluator's in every case."""


class Operand(NamedTuple):
    code: str  # a Python expression with no effects
    types: Types
    constant: object = None  # its value, if that is known
    is_flat: bool = False  # it is a tuple with no tuple or array in it
    unboxed: "Operand | None" = None  # a typed scalar as a Python number, which is quicker
    role: ast.Role | None = None  # of an array that is a loop's accumulator, or part of one

    @classmethod
    def of(cls, code: str, *types: type) -> "Operand":
        return cls(code, frozenset(types))

    def of_type(self, kind: type) -> "Operand":
        return self._replace(types=frozenset({kind}))


class Result(NamedTuple):
    """Of a call or a read. The evaluator is handed it, if it has to run the step again."""

    node: ast.Node
    local: str
    box: type | None = None  # its type, if the local holds it unboxed


class Site(NamedTuple):
    """Where an exception on a line leaves the program."""

    step: int
    results: int  # how many of the step's results are at hand
    call: ast.Node | None = None  # the line has this node's effects, so it must not run again
    callee: Routine | None = None  # of a call that bypasses the evaluator


class Line(NamedTuple):
    text: str
    site: Site
    forgets_views: bool


class PythonSource:
    """No text of the program's goes into it: names are numbered, and strings are globals."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.globals: dict[str, object] = {"Unusual": Unusual}
        self.results: dict[int, list[Result]] = {}  # by step
        self.views: dict[str, str] = {}  # the local that keeps each view, by the code that finds it
        self.constants: dict[str, str] = {}  # the same, for what lasts until the function returns
        self.step = self._temporaries = self._depth = 0
        self.may_read_arrays = True  # no call that might write to one is still to come
        self._names: dict[int, str] = {}

    def start_step(self, at: int) -> None:
        self.step, self._temporaries = at, 0

    @property
    def step_results(self) -> list[Result]:
        return self.results.setdefault(self.step, [])

    def add(self, text: str, call: ast.Node | None = None, callee: Routine | None = None) -> None:
        site = Site(self.step, len(self.step_results), call, callee)
        self.lines.append(Line(" " * self._depth + text, site, bool(call)))

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self.add(heading + ":")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If it ends in `Untranslatable`, what it wrote is taken back, and the code after runs."""
        lines, results = len(self.lines), len(self.step_results)
        try:
            yield
        except Untranslatable:
            del self.lines[lines:], self.step_results[results:]

    def name(self, value: object) -> str:
        """A global that holds the value."""
        name = self._names.setdefault(id(value), f"g{len(self._names)}")
        self.globals[name] = value
        return name

    def constant(self, value: object) -> Operand:
        is_literal = type(value) in (int, bool) or (type(value) is float and math.isfinite(value))
        code = f"({value!r})" if is_literal else self.name(value)
        return Operand(code, frozenset({type(value)}), value)

    def temporary(
        self, code: str, call: ast.Node | None = None, callee: Routine | None = None
    ) -> str:
        name = f"t{self._temporaries}"
        self._temporaries += 1
        self.add(f"{name} = {code}", call, callee)
        return name

    def clear_temporaries(self) -> None:
        """At the end of a step, so that they keep no array alive."""
        if self._temporaries:
            self.add("".join(f"t{n} = " for n in range(self._temporaries)) + "None")

    def held(self, x: Operand) -> Operand:
        """The same value, worked out now, so that it can be used more than once."""
        is_simple = x.code.isidentifier() or x.constant is not None or x.unboxed
        return x if is_simple else x._replace(code=self.temporary(x.code))

    def boxed(self, number: Operand, kind: type) -> Operand:
        """A typed scalar that is made only where one is needed."""
        number = self.held(number)
        is_integer = issubclass(kind, np.integer)  # a sum is ten times as quick as a cast
        code = (
            f"({self.name(kind(0))} + {number.code})"
            if is_integer
            else f"{self.name(kind)}({number.code})"
        )
        return Operand(code, frozenset({kind}), unboxed=number)

    def view(self, use: object, array: Operand) -> str:
        """A local that holds one of `Views`. Each call makes it None again."""
        code = f"views[{self.name(use)}][{array.code}]"
        local = self.views.setdefault(code, f"m{len(self.views)}")
        self.add(f"if {local} is None: {local} = {code}")
        return local

    def kept(self, code: str) -> str:
        """A local that holds the value from when it is first needed."""
        local = self.constants.setdefault(code, f"c{len(self.constants)}")
        self.add(f"if {local} is None: {local} = {code}")
        return local

    def forget_views(self) -> None:
        """After an array has been written, or a variable has been given another."""
        site = Site(self.step, len(self.step_results))
        self.lines.append(Line(" " * self._depth + "views and views.clear()", site, True))

    def text(self) -> list[str]:
        forget = "; " + "".join(f"{local} = " for local in self.views.values()) + "None"
        return [text + forget * bool(forgets and self.views) for text, _, forgets in self.lines]

    def exit_if(self, condition: str) -> None:
        self.add(f"if {condition}: raise Unusual")

    def guarded(self, code: str, types: Types) -> Operand:
        """A local, once it is checked to have one of these types."""
        if len(types) == 1:
            self.exit_if(f"type({code}) is not {self.name(*types)}")
        else:
            self.exit_if(f"type({code}) not in {self.name(types)}")
        return Operand(code, types)

    def narrowed(self, x: Operand, types: Types) -> Operand:
        return x if x.types <= types else self.guarded(self.held(x).code, x.types & types)

    def exit_if_integer(self, x: Operand, condition: str) -> None:
        """The condition applies only to a Python `int`."""
        if int in x.types:
            self.exit_if(f"type({x.code}) is int and {condition}" if x.types - {int} else condition)

    def in_64_bits(self, x: Operand) -> Operand:
        x = self.held(x) if int in x.types else x
        self.exit_if_integer(x, f"{x.code}.bit_length() > 63")
        return x
