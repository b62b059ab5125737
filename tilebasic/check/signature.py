"""A kernel's parameters, and the check of a call's arguments against them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tilebasic.check.arguments import SM_COUNT
from tilebasic.check.builder import KernelBuilder
from tilebasic.check.evaluator import KernelEvaluator
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.calls import match_arguments, missing_argument
from tilebasic.evaluator.statements import Evaluator
from tilebasic.ir.core import Shape
from tilebasic.ir.symbols import Symbol
from tilebasic.layout.core import Layout
from tilebasic.operations.builder import check_rank, element_type, flatten
from tilebasic.operations.symbolic import SymbolicScalars, pinned_value, unwrapped
from tilebasic.semantics.dtypes import BOOL, F32, F64, I64, DType
from tilebasic.semantics.formatting import plural
from tilebasic.semantics.promotion import Hexadecimal, holds
from tilebasic.syntax import ast
from tilebasic.values.core import (
    NONE,
    NUMERIC,
    Array,
    Routine,
    Term,
    describe,
    dtype_of,
    format_shape,
    shape_of,
)

_T = TypeVar("_T")


class Output(NamedTuple):
    """An OUT array for the launch to make."""

    dtype: DType
    shape: Shape
    like: str | None  # the key of the array whose order it takes


@dataclass(frozen=True)
class Binding:
    values: dict[str, Any]  # of the scalars and constants, and NONE for a missing optional array
    outputs: dict[str, Output]


class Signature:
    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self.parameters = routine.node.parameters
        self.arrays = {p.name.key: p for p in self.parameters if p.is_array}
        self.chooses = [n for n in ast.walk(*routine.node.body) if isinstance(n, ast.Choose)]
        self.choices = tuple(len(node.alternatives) for node in self.chooses)
        self.flat = frozenset(key for key in self.arrays if self.model(key).extents == ())
        self.sizes = self._find_sizes()

    def model(self, key: str) -> ast.Parameter:
        """The parameter whose extents an array has: itself, or the one that it is LIKE."""
        parameter = self.arrays[key]
        for _ in self.arrays:
            if parameter.like is None:
                return parameter
            if parameter.like.key not in self.arrays:
                message = f"{parameter.like.text} is not an array parameter of {self.routine.name}"
                raise TileBasicError(message, parameter.like.span)
            like, parameter = parameter.like, self.arrays[parameter.like.key]
            if parameter.default:
                message = f"{like.text} is optional, so no other array can be LIKE it"
                raise TileBasicError(message, like.span, "give the other array its own extents")
        raise TileBasicError(f"{parameter.name.text} is LIKE itself", parameter.span)

    def _find_sizes(self) -> dict[str, ast.Name]:
        """The names that stand alone as extents. In an OUT array, one may be a constant instead."""
        keys = {parameter.name.key for parameter in self.parameters}
        sizes: dict[str, ast.Name] = {}
        for parameter in self.arrays.values():
            for name in parameter.extents or ():
                if not isinstance(name, ast.Name):
                    continue
                if name.key in self.arrays:
                    message = f"{name.text} is both an array and a size"
                    raise TileBasicError(message, name.span, "rename one; names ignore case")
                outer = self.routine.resolve(name.key) if parameter.is_out else None
                if name.key not in keys and not isinstance(outer, NUMERIC):
                    sizes.setdefault(name.key, name)
        return sizes

    def size_at(self, extent: ast.Expr) -> str | None:
        return extent.key if isinstance(extent, ast.Name) and extent.key in self.sizes else None

    def match(
        self, args: Sequence[Any], keywords: Mapping[str, Any], is_array: Callable[[Any], bool]
    ) -> dict[str, Any]:
        """Each argument by its parameter's key. One that is no array passes the OUT arrays by.

        NONE for an OUT array, or for an optional one, is the same as leaving it out.
        """
        given = match_arguments(
            self.routine, args, keywords, lambda p, x: p.is_out and not (is_array(x) or x is NONE)
        )
        spared = {key for key, p in self.arrays.items() if p.is_out or p.default}
        return {key: x for key, x in given.items() if x is not NONE or key not in spared}

    def bind(self, given: Mapping[str, Any], sms: int | None = None) -> Binding:
        """An array is anything with a `shape`, and a `dtype` that is a `DType`."""
        binder = _Binder(self, given)
        binder.evaluator.builder.sms = sms
        return binder.bind()


class _Calculator(SymbolicScalars, KernelBuilder):
    """With every value known, a kernel's checker is a calculator that can call FUNCTIONs."""


class _Binder:
    def __init__(self, signature: Signature, given: Mapping[str, Any]) -> None:
        self.signature, self.given, self.name = signature, given, signature.routine.name
        self.evaluator = KernelEvaluator(_Calculator(), signature.routine)
        self.variables = self.evaluator.frame.variables
        self.sources: dict[str, Array] = {}  # the array that gave each size

    def bind(self) -> Binding:
        arrays = self.signature.arrays
        for parameter in self.signature.parameters:
            if parameter.name.key not in self.given and not (parameter.is_out or parameter.default):
                raise missing_argument(self.signature.routine, parameter)
        passed = [parameter for key, parameter in arrays.items() if key in self.given]
        for parameter in passed:
            self._bind_array(parameter)
        left_out = {key: p for key, p in arrays.items() if key not in self.given}
        values: dict[str, Term] = {key: NONE for key, p in left_out.items() if p.default}
        self.variables.update(values)
        values |= {p.name.key: self._value(p) for p in self.signature.parameters if not p.is_array}
        outputs = {key: self._output(p) for key, p in left_out.items() if not p.default}
        for parameter in passed:
            self._check_array(parameter)
        return Binding(values, outputs)

    def _evaluate(self, node: ast.Expr, convert: Callable[[Term], _T]) -> _T:
        value = self.evaluator.at(node, convert, self.evaluator.argument(node))
        if self.evaluator.builder.failure:
            raise self.evaluator.builder.failure
        return value

    def _extent(self, node: ast.Expr) -> int:
        def integer(x: Any) -> Any:
            extent = b.extent(x, "an extent")
            return extent if isinstance(extent, Symbol) else b.length(x, "an extent")

        b = self.evaluator.builder
        extent: int = self._evaluate(node, integer)
        return extent

    def _refusal(self, parameter: ast.Parameter, message: str, hint: str = "") -> TileBasicError:
        note = (f"{parameter.name.text} is declared here", parameter.span)
        return TileBasicError(message, None, hint, (note,))

    def _bind_array(self, parameter: ast.Parameter) -> None:
        name, value = parameter.name, self.given[parameter.name.key]
        if not isinstance(getattr(value, "dtype", None), DType):
            message = f"{self.name} needs an array for {name.text}, not {describe(value)}"
            raise self._refusal(parameter, message)
        array = Array(dtype=value.dtype, shape=tuple(value.shape), name=name.text)
        self.evaluator.declare(name, array)
        extents = self.signature.model(name.key).extents
        if extents and len(extents) != len(array.shape):
            axes = plural(len(extents), "axis", "axes")
            message = f"{self.name} needs {axes} in {name.text}, but it is {_shape(array)}"
            raise self._refusal(parameter, message)
        for node, extent in zip(parameter.extents or (), array.shape, strict=False):
            key = self.signature.size_at(node)
            if key is None:
                continue
            first = self.sources.setdefault(key, array)
            if self.variables.setdefault(key, self.evaluator.builder.size(extent)) != extent:
                size, known = self.signature.sizes[key].text, self.variables[key]
                raise self._refusal(
                    parameter,
                    f"{self.name}'s size {size} is {known} in {first.name} ({_shape(first)}) "
                    f"but {extent} in {array.name} ({_shape(array)})",
                )

    def _value(self, parameter: ast.Parameter) -> Any:
        name, b = parameter.name, self.evaluator.builder
        value: Any = self.given.get(name.key)  # Python may pass anything
        if value is None and parameter.default:
            value = self._evaluate(parameter.default, lambda x: x)
        value = pinned_value(value) if parameter.is_const else value
        has_array = any(
            hasattr(x, "shape") and not isinstance(x, np.generic | Layout | Symbol)
            for x in flatten([value])
        )
        if has_array or value is None or not (parameter.is_const or isinstance(value, NUMERIC)):
            wanted = "a constant" if parameter.is_const else "a number"
            found = "an array" if has_array else describe(value)
            hint = (
                ""
                if has_array or value is NONE
                else f"to pass that, declare it as CONST {name.text}"
            )
            raise self._refusal(
                parameter, f"{self.name} needs {wanted} for {name.text}, not {found}", hint
            )
        if parameter.dtype:
            dtype = self._evaluate(parameter.dtype, element_type)
            if dtype_of(b.data(value)).is_float and not dtype.is_float:
                message = f"{self.name} needs {dtype} for {name.text}, not a float"
                raise self._refusal(parameter, message, "INT(x) rounds down")
            value = b.convert(b.typed(value, dtype), dtype)
        elif isinstance(symbol := unwrapped(value), Symbol):
            value = b.weakened(b.cast(symbol, F64 if symbol.dtype.is_float else I64))
        elif isinstance(value, np.generic | int) and not (
            parameter.is_const and type(value) in (int, Hexadecimal)
        ):
            dtype = dtype_of(value)
            held = F64 if dtype.is_float else I64 if dtype.is_integer else BOOL
            value = b.weakened(b.typed(int(cast(int, value)) if dtype.is_integer else value, held))
        Evaluator.bind(self.evaluator, name, value)  # the checker's would hash a symbol, and pin it
        return self.variables[name.key]

    def _expected_shape(self, parameter: ast.Parameter) -> Shape:
        if parameter.like:
            return shape_of(self.evaluator.evaluate(parameter.like))
        for node in parameter.extents or ():
            key = self.signature.size_at(node)
            if key and key not in self.variables and key != SM_COUNT.key:
                size, name = self.signature.sizes[key].text, parameter.name.text
                message = f"{self.name} cannot make {name}, as no argument gives its size {size}"
                raise self._refusal(parameter, message, f"pass an array for {name}")
        return tuple(map(self._extent, parameter.extents or ()))

    def _output(self, parameter: ast.Parameter) -> Output:
        name = parameter.name
        if parameter.extents == ():
            message = f"{self.name} cannot make {name.text}, which has no extents"
            raise self._refusal(
                parameter, message, f"pass an array, or declare OUT {name.text} LIKE …"
            )
        shape = self._expected_shape(parameter)
        check_rank(len(shape))
        if any(extent < 0 for extent in shape):
            message = (
                f"{self.name} cannot make {name.text} with a negative size: {format_shape(shape)}"
            )
            raise self._refusal(parameter, message)
        like = parameter.like.key if parameter.like else None
        if parameter.dtype:
            dtype = self._evaluate(parameter.dtype, element_type)
        else:
            first = like or next((key for key in self.signature.arrays if key in self.given), None)
            dtype = self.variables[first].dtype if first else F32
        self.evaluator.declare(name, Array(dtype=dtype, shape=shape))
        return Output(dtype, shape, like)

    def _check_array(self, parameter: ast.Parameter) -> None:
        array = self.variables[parameter.name.key]
        if parameter.extents != () and (shape := self._expected_shape(parameter)) != array.shape:
            message = (
                f"{self.name} needs {array.name} to be {format_shape(shape)}, not {_shape(array)}"
            )
            raise self._refusal(parameter, message)
        dtype = self._evaluate(parameter.dtype, element_type) if parameter.dtype else array.dtype
        if dtype is not array.dtype:
            message = f"{self.name} needs {array.name} to hold {dtype}, not {array.dtype}"
            hint = f"make it with DIM … AS {dtype}" if parameter.is_out else f"cast it: {dtype}(…)"
            if not (parameter.is_out or holds(dtype, array.dtype)):
                hint = f"declare {array.name} AS {array.dtype}: {dtype} cannot hold all its values"
            raise self._refusal(parameter, message, hint)


def _shape(array: Array) -> str:
    return format_shape(shape_of(array))
