"""The host's statements that bring values in and send them out."""

import csv
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilebasic.builtins.host import DICE
from tilebasic.builtins.strings import leading_number
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.statements import Evaluator
from tilebasic.host.data import DataList
from tilebasic.host.dialect import is_whole_array, name_of
from tilebasic.host.module import Module
from tilebasic.host.ports import Ports
from tilebasic.operations.subscripts import WHOLE_AXIS
from tilebasic.runtime.arrays import from_numpy
from tilebasic.semantics.dtypes import F64, I32
from tilebasic.semantics.formatting import MOST_PLANES, format_value, whole_grid
from tilebasic.syntax import ast
from tilebasic.values.core import NUMERIC, HostArray, describe, dtype_of, format_shape, shape_of
from tilebasic.values.nested_arrays import element_text
from tilebasic.values.unrounded import widest

_TRUTH = {"TRUE": True, "FALSE": False}


class HostStatements:
    def __init__(self, evaluator: Evaluator, ports: Ports) -> None:
        self.evaluator = evaluator
        self.ports = ports

    def table(self) -> dict[type, Callable[[Any], None]]:
        return {
            ast.Print: self._print,
            ast.PrintUsing: self._print_using,
            ast.Input: self._input,
            ast.Output: self._output,
            ast.Read: self._read,
            ast.Restore: lambda node: self._data().restore(node.line),
            ast.Randomize: self._randomize,
        }

    # Out

    def _print(self, node: ast.Print) -> None:
        cursor, write = self.ports.cursor, self.ports.write
        shown = [("", False) if isinstance(i, str) else self._shown(i) for i in node.items]
        for item, (text, is_string) in zip(node.items, shown, strict=True):
            if item == ",":
                write(cursor.zone())
            elif item != ";":
                write(cursor.text(text) if is_string else cursor.grid(text))
        if not node.items or not isinstance(node.items[-1], str):
            write(cursor.newline())

    def _print_using(self, node: ast.PrintUsing) -> None:
        from tilebasic.semantics.using import format_using

        form, values = self.evaluator.using(node, lambda x: np.array(widest(x)))
        ending = "" if isinstance(node.items[-1], str) else "\n"
        self.ports.write(self.ports.cursor.text(format_using(form, values) + ending))

    def _shown(self, expression: ast.Expr) -> tuple[str, bool]:
        """Its text, and whether it is a string. Made at once: a later item may change an array."""
        value = self.evaluator.evaluate(expression)
        return self.text(value), not isinstance(value, (*NUMERIC, HostArray))

    def text(self, value: Any) -> str:
        if isinstance(value, tuple):
            parts = (f'"{v}"' if isinstance(v, str) else self.text(v) for v in value)
            return f"({', '.join(parts)}{',' * (len(value) == 1)})"
        if isinstance(value, (*NUMERIC, HostArray)):
            return format_value(self.evaluator.builder.known(value), element_text(value))
        return "_" if value is WHOLE_AXIS else getattr(value, "name", None) or str(value)

    def _show(self, value: Any) -> None:
        self.ports.end_line()
        if self.ports.is_watched() or not _has_elements(value):
            self.ports.write(self.text(value) + "\n")
        elif isinstance(value, tuple):
            for item in value:
                self._show(item)
        else:
            for row in whole_grid(
                np.asarray(self.evaluator.builder.data(value)), element_text(value)
            ):
                self.ports.write(row + "\n")

    def _output(self, node: ast.Output) -> None:
        for name in node.names:
            self.output(name, self.evaluator.evaluate(name))

    def output(self, name: ast.Name, value: Any) -> None:
        if not self.ports.has_file_for(name.key):
            self._show(value)
            return
        if not isinstance(value, (*NUMERIC, HostArray)):
            message = f"{name.text} is {describe(value)}, and a file holds a number or an array"
            raise TileBasicError(message, name.span, f"with no --output for {name.text}, it prints")
        self.ports.save(name.text, np.asarray(self.evaluator.builder.typed(value)))

    # In

    def _input(self, node: ast.Input) -> None:
        defaults = [
            None if self.ports.is_given(name_of(target).key) else default
            for target, default in zip(node.targets, node.defaults, strict=True)
        ]
        items = list(zip(node.targets, defaults, strict=True))
        values = iter(self.input_values(node.prompt, [x for x, default in items if not default]))
        for target, default in items:
            if default:
                self._assign(target, self.evaluator.evaluate(default))
            elif is_whole_array(target):
                self._input_array(name_of(target), next(values))
            else:
                self._assign(target, next(values))

    def _assign(self, target: ast.Expr, value: Any) -> None:
        """What comes in must fit where it goes, though an assignment would wrap it round."""
        b, name = self.evaluator.builder, name_of(target)
        floors = name.key.endswith("%")
        held = None if target is name else self.evaluator.frame.variables.get(name.key)
        dtype = held.dtype if isinstance(held, HostArray) else I32 if floors else F64
        if dtype.is_integer and isinstance(value, (*NUMERIC, HostArray)) and all(shape_of(value)):
            given = dtype_of(value)
            if (given is not dtype and given.is_integer) or (given.is_float and floors):
                for end in (extreme(b.known(value)) for extreme in (np.min, np.max)):
                    if not dtype.limits[0] <= np.asarray(end).item() < dtype.limits[1] + 1:
                        holds = "which holds {} to {}".format(*dtype.limits)
                        message = f"{format_value(end)} does not fit in {dtype}, {holds}"
                        raise TileBasicError(message, target.span, f"give {name.text} a wider type")
        self.evaluator.assign(target, value)

    def _input_array(self, name: ast.Name, array: HostArray) -> None:
        frame = self.evaluator.frame
        held = frame.variables.get(name.key)
        if name.key not in frame.declared or not isinstance(held, HostArray):
            self._assign(name, array)
            return
        if held.shape != array.shape:
            sizes = f"{format_shape(held.shape)}, but its input is {format_shape(array.shape)}"
            raise TileBasicError(f"{name.text} is {sizes}", name.span)
        self._assign(ast.Index(name.span, name, (ast.Whole(name.span),)), array)

    def input_values(self, prompt: str | None, targets: Sequence[ast.Expr]) -> list[Any]:
        values: list[Any] = [self.ports.given(name_of(target).key) for target in targets]
        missing = [i for i, value in enumerate(values) if value is None]
        for i, value in enumerate(values):
            if value is not None:
                values[i] = self.converted(targets[i], value)
        while missing:
            wanted = [targets[i] for i in missing]
            try:
                answers = list(map(self.converted, wanted, self._ask(prompt, wanted)))
            except TileBasicError as error:
                if isinstance(error, _NoInput) or not self.ports.is_interactive():
                    raise
                self.ports.write(f"{error.message}: try again\n")
                continue
            for answer in answers:
                values[missing.pop(0)] = answer
        return values

    def _ask(self, prompt: str | None, targets: list[ast.Expr]) -> list[str]:
        """The answers on one line: several, between commas, or fewer than there are targets."""
        names = [name_of(target).text for target in targets]
        question = prompt if prompt is not None else ", ".join(names)
        ending = "" if question.endswith(" ") else " " if question.endswith(("?", ":")) else "? "
        line = self.ports.ask(question + ending)
        if line is None:
            value = "FILE" if is_whole_array(targets[0]) else "VALUE"
            hint = self.ports.advice.format(name=names[0].rstrip("$%"), value=value)
            raise _NoInput(f"there is no input for {names[0]}", targets[0].span, hint)
        if len(targets) == 1 or not line:
            return [line]
        try:
            answers = next(csv.reader([line.replace("\r", " ")], skipinitialspace=True))
        except csv.Error as error:
            raise TileBasicError(f"INPUT cannot split this line into values: {error}") from None
        if "".join(answers[len(targets) :]).strip():
            raise TileBasicError(f"INPUT wants {len(targets)} values, but got {len(answers)}")
        return answers[: len(targets)]

    def converted(self, target: ast.Expr, answer: Any) -> Any:
        """The value for a target of INPUT, from text that may be the name of a file."""
        name = name_of(target)
        if not isinstance(answer, str) or name.key.endswith("$"):
            return answer
        try:
            return self._parsed(name, _unquoted(answer.strip()), is_whole_array(target))
        except TileBasicError as error:
            raise error.at(target.span) from None

    def _parsed(self, name: ast.Name, text: str, wants_array: bool) -> Any:
        number, rest = leading_number(text)
        if not wants_array and number is not None and not rest:
            return number
        if not wants_array and text.upper() in _TRUTH:
            return _TRUTH[text.upper()]
        from tilebasic.formats.array_files import FORMATS, load_array

        if not wants_array and not text.lower().endswith(tuple(FORMATS)):
            hint = f"a name for text ends in $, as in {name.text.rstrip('%')}$"
            if number is not None:
                hint = "a number looks like 1234.5, and commas stand between those of one INPUT"
            raise TileBasicError(f'{name.text} needs a number, not "{text}"', hint=hint)
        array = load_array(text, preferred=name.text)
        if wants_array or array.ndim:
            return replace(from_numpy(np.atleast_1d(array)), temporary=True)
        return array[()]

    def _data(self) -> DataList:
        module = self.evaluator.frame.resolve
        assert isinstance(module, Module)
        return module.data

    def _read(self, node: ast.Read) -> None:
        for target in node.targets:
            try:
                if is_whole_array(target):
                    self._read_array(name_of(target))
                else:
                    self._read_value(target)
            except TileBasicError as error:
                raise error.at(target.span) from None

    def _read_value(self, target: ast.Expr) -> None:
        [(value, text)], name = self._data().read(1), name_of(target)
        if name.key.endswith("$"):
            value = text
        elif isinstance(value, str):
            hint = f"a name for text ends in $, as in {name.text.rstrip('%')}$"
            raise TileBasicError(f'{name.text} needs a number, not "{value}"', hint=hint)
        self._assign(target, value)

    def _read_array(self, name: ast.Name) -> None:
        array = self.evaluator.evaluate(name)
        if not isinstance(array, HostArray):
            raise TileBasicError(f"{name.text} is {describe(array)}, not an array to fill")
        items = self._data().read(math.prod(array.shape))
        for index, (value, _) in zip(np.ndindex(array.shape), items, strict=True):
            element = ast.Index(name.span, name, tuple(ast.Number(name.span, i) for i in index))
            self._assign(element, value)

    def _randomize(self, node: ast.Randomize) -> None:
        seed = self.evaluator.scalar(node.seed, "RANDOMIZE's seed") if node.seed else None
        if isinstance(seed, float):
            seed = int(seed) if seed.is_integer() else int.from_bytes(struct.pack(">d", seed))
        DICE.seed(None if seed is None else seed % (1 << 64))


def _has_elements(value: object) -> bool:
    """Whether it is an array with any, or a tuple that holds one that PRINT might shorten."""
    if isinstance(value, tuple):
        large = (x for x in value if math.prod(shape_of(x)) > MOST_PLANES or isinstance(x, tuple))
        return any(map(_has_elements, large))
    return isinstance(value, HostArray) and all(value.shape)


def _unquoted(text: str) -> str:
    """A spreadsheet may quote a number, and a terminal the name of a file that is dropped on it."""
    return text[1:-1] if text.startswith(("'", '"')) and text.endswith(text[0]) else text


class _NoInput(TileBasicError):
    """The input has ended, so asking again is no use."""
