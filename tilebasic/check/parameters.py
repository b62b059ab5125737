"""Gives a kernel's parameters their values in the IR."""

from collections.abc import Mapping

from tilebasic.check import arrays
from tilebasic.check.arguments import (
    SMALL,
    Argument,
    ArrayArgument,
    ConstantArgument,
    IntegerFacts,
    Origin,
    ScalarArgument,
)
from tilebasic.check.arrays import Strided, ViewAxis
from tilebasic.check.builder import KernelBuilder, NeedsSizes
from tilebasic.check.signature import Signature
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.statements import Evaluator
from tilebasic.ir import core
from tilebasic.ir.core import Scalar, Type, Value
from tilebasic.layout import nested
from tilebasic.semantics.dtypes import F64, I64, DType
from tilebasic.syntax import ast
from tilebasic.values.core import Extent, Numeric, Weak, is_known


class ParameterBinder:
    def __init__(
        self,
        evaluator: Evaluator,
        b: KernelBuilder,
        signature: Signature,
        fixed: Mapping[Origin, int],
    ) -> None:
        self.evaluator, self.b, self.signature, self.fixed = evaluator, b, signature, fixed
        self.scalars: dict[Origin, Scalar] = {}
        self.arrays: dict[str, Strided] = {}  # as they lie in memory, even if they are seen flat
        self._shapes: dict[str, tuple[Extent, ...]] = {}  # the same, but a nested mode is one axis

    def bind(self, arguments: Mapping[str, Argument]) -> None:
        """A parameter that has no argument is left as it is."""
        frame, described = self.evaluator.frame, {}
        for parameter in self.signature.parameters:
            key = parameter.name.key
            match argument := arguments.get(key):
                case ConstantArgument():
                    frame.variables[key] = argument.value
                    frame.constants.add(key)
                case ScalarArgument():
                    frame.variables[key] = self._scalar_parameter(parameter.name, argument)
                case ArrayArgument():
                    described[key] = argument
                    self._bind_sizes(parameter, argument)
        # An array comes after the one that it is LIKE, and those that its extents may measure.
        for key in sorted(
            described, key=lambda key: self._rank_in_order(self.signature.arrays[key])
        ):
            self._bind_array(self.signature.arrays[key], described[key])

    def _rank_in_order(self, parameter: ast.Parameter) -> int:
        is_plain = all(isinstance(n, ast.Name | ast.Number) for n in parameter.extents or ())
        return 1 if parameter.like else 0 if is_plain else 2

    def scalar(
        self, origin: Origin, name: str, facts: IntegerFacts | None, dtype: DType = I64
    ) -> Value:
        value = Value(Type(dtype), name=name)
        if facts is None:
            self.scalars[origin] = Scalar(value)
            return value
        if facts.small:
            self.b.modest.add(value)
        bound = SMALL - 1 if facts.small else None
        low, high = ((bound and -bound), -1) if facts.negative else (0, bound)
        self.scalars[origin] = Scalar(value, low, high, facts.divisor)
        return value

    def _scalar_parameter(self, name: ast.Name, argument: ScalarArgument) -> Numeric:
        origin = Origin("scalar", name.key)
        value = self.scalar(origin, name.text, argument.facts, argument.dtype.widened)
        return Weak(value) if argument.weak else self.b.cast(value, argument.dtype)

    def _size(self, key: str, axis: int, name: str, argument: ArrayArgument) -> Extent:
        if argument.nesting:
            return nested.size(argument.nesting[axis])
        return self._measure(Origin("extent", key, axis), name, argument.extents[axis])

    def _measure(self, origin: Origin, name: str, facts: IntegerFacts) -> Extent:
        if origin in self.fixed:
            return self.fixed[origin]
        value = self.scalar(origin, name, facts)
        self.b.ir.forms.declare_size(value, origin)
        return value

    def _bind_sizes(self, parameter: ast.Parameter, argument: ArrayArgument) -> None:
        frame = self.evaluator.frame
        for axis, node in enumerate(parameter.extents or ()):
            key = self.signature.size_at(node)
            if key and key not in frame.variables:
                size = self._size(
                    parameter.name.key, axis, self.signature.sizes[key].text, argument
                )
                frame.variables[key] = self.b.size(size)
                frame.constants.add(key)

    def _extents(self, parameter: ast.Parameter, argument: ArrayArgument) -> tuple[Extent, ...]:
        name, rank = parameter.name, len(argument.extents)
        if argument.nesting:
            return tuple(nested.leaves(argument.nesting))
        model = self.signature.model(name.key)
        if model.name.key in self._shapes:
            shape = self._shapes[model.name.key]
            if name.key not in self.signature.flat or len(shape) == rank == 1:
                return shape
        extents = []
        for axis in range(rank):
            extent = self._declared_extent(model.extents[axis]) if model.extents else None
            if extent is None:
                extent = self._size(name.key, axis, f"SIZE({name.text},{axis})", argument)
            extents.append(extent)
        return tuple(extents)

    def _declared_extent(self, node: ast.Expr) -> Extent | None:
        """A size, or a constant. Any other extent is passed at launch, with its own facts."""
        try:
            extent = self.b.extent(self.evaluator.evaluate(node), "an extent")
        except (TileBasicError, NeedsSizes):
            return None  # the launch has judged it already, with every value known
        return extent if is_known(extent) or self.signature.size_at(node) else None

    def _bind_array(self, parameter: ast.Parameter, argument: ArrayArgument) -> None:
        name, shape = parameter.name, self._extents(parameter, argument)
        strides = [
            self._measure(Origin("stride", name.key, axis), f"{name.text}.stride{axis}", facts)
            if facts
            else 1
            for axis, facts in enumerate(argument.strides)
        ]
        memory = core.ArrayMemory(
            *(name.text, argument.dtype, argument.group, argument.alignment, argument.small),
            is_in_vectors=argument.is_in_vectors,
        )
        self.b.precision.has_f64 |= argument.dtype is F64
        if argument.is_long is not None:
            self.b.is_long[memory] = argument.is_long
        if argument.new and not parameter.dtype:
            self.b.guessed_types.add(memory)
        array = self.arrays[name.key] = Strided(
            dtype=argument.dtype,
            shape=(*shape,),
            name=name.text,
            readonly=not parameter.is_out,
            memory=memory,
            offset=0,
            axes=tuple(map(ViewAxis, shape, strides)),
            order=tuple(range(len(shape))),
        )
        seen = arrays.nested(self.b, array, argument.nesting) if argument.nesting else array
        self._shapes[name.key] = seen.shape
        if name.key in self.signature.flat and len(shape) > 1:
            seen = arrays.regrouped(self.b, array, (self.b.product(shape),))
        self.evaluator.declare(name, seen, borrowed=True)
