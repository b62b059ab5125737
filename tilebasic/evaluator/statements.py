"""The statements that mean the same on the host and in a kernel, control flow aside."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from tilebasic.errors import Assertion, TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.evaluator.calls import match_arguments, missing_argument
from tilebasic.evaluator.expressions import Expressions, each_array, flat_position, refuse_temporary
from tilebasic.evaluator.frame import Frame, Unsettled
from tilebasic.ir.core import Shape
from tilebasic.layout.core import Layout
from tilebasic.operations import filters, operators, stencils, subscripts, tensors
from tilebasic.operations.builder import Builder, element_type, flatten
from tilebasic.semantics.dtypes import F32, I32, DType
from tilebasic.semantics.formatting import plural
from tilebasic.semantics.promotion import WrongType
from tilebasic.syntax import ast
from tilebasic.values.core import (
    NONE,
    NUMERIC,
    Array,
    Data,
    HostArray,
    Operand,
    Place,
    Routine,
    Term,
    describe,
    dtype_of,
    has_axes,
    is_known,
    shape_of,
)

_T = TypeVar("_T")
_UNCHANGING = frozenset({int, float, bool, str, DType, type(subscripts.WHOLE_AXIS)})


class Evaluator(Expressions):
    def __init__(self, builder: Builder, frame: Frame, builtins: Mapping[str, Builtin]) -> None:
        super().__init__(builder, frame, builtins)
        self.statements: dict[type, Callable[..., object]] = {
            ast.Assign: self._assign,
            ast.Update: self._update,
            ast.Const: self._const,
            ast.Dim: self._dim,
            ast.View: self._view,
            ast.Tile: self.tile,
            ast.Pad: lambda node: self._pad(node.name, node.value),
            ast.Assert: self._assert,
            ast.CallStatement: self._call_statement,
        }

    def execute(self, node: ast.Statement) -> None:
        self.builder.span = node.span
        with node.span:
            self.statements[type(node)](node)

    # ------------------------------------------------------------ assignment

    def _assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        if isinstance(value, tuple | HostArray):
            value = self._moved(value, node.targets)
        if len(node.targets) == 1:
            self.assign(node.targets[0], value)
            return
        if not isinstance(value, tuple) or len(value) != len(node.targets):
            wanted = len(node.targets)
            raise TileBasicError(
                f"{wanted} values are needed, not {describe(value)}", node.value.span
            )
        # All are read before any is written, so that `a, b = b, a` swaps.
        for target, item in zip(node.targets, list(map(self.owned, value)), strict=True):
            self.assign(target, each_array(item, lambda array: array.but(temporary=True)))

    def _moved(self, value: Term, targets: Sequence[ast.Expr]) -> Term:
        """Mark as temporary the arrays that the targets give up, so that they need no copy."""
        if self.is_immutable(value):
            return value
        names = [target for target in targets if isinstance(target, ast.Name)]
        held = flatten([self.frame.variables.get(name.key, ()) for name in names])
        free = {elements_of(x) for x in held if isinstance(x, HostArray)}
        if not free or len(names) < len(targets):
            return value
        for name in names:
            self.check_assignable(name)

        def move(array: HostArray) -> HostArray:
            if elements_of(array) not in free:
                return array
            free.remove(elements_of(array))
            return array.but(temporary=True)

        return each_array(value, move)

    def assign(self, target: ast.Expr, value: Term) -> None:
        if isinstance(target, ast.Name):
            self.check_assignable(target)
            value = self._accumulated(target, value)
            if target.key in self.frame.declared:
                value = self._in_declared_type(self.frame.variables[target.key], value)
            self.at(target, self.bind, target, value)
        else:
            self._change_part(target, value)

    def _accumulated(self, target: ast.Name, value: Term) -> Term:
        if target.role is not ast.Role.UPDATE or type(value) in (int, float):
            return value
        old = self.frame.variables.get(target.key)
        return self._updated(
            old.peek() if isinstance(old, Unsettled) else old, value, (target.key,)
        )

    def _updated(self, old: Term | None, value: Term, path: tuple[str | int, ...]) -> Term:
        if type(old) is tuple and type(value) is tuple and len(old) == len(value):
            paths = ((*path, at) for at in range(len(old)))
            return (
                tuple(map(self._updated, old, value, paths))
                if self.may_have_marks(value)
                else value
            )
        if isinstance(old, (*NUMERIC, HostArray)) and isinstance(value, Operand):
            rescaled = self.rescaling.first_update(path, value) if self.rescaling.notes else None
            if isinstance(rescaled, Operand):
                old = self.builder.updated(old, rescaled)
            return self.builder.updated(old, value)
        return value

    def _in_declared_type(self, old: Term, value: Term) -> Term:
        """Floats that have met no type yet take that of the DIM which they replace."""
        b = self.builder
        if has_axes(old) and has_axes(value) and dtype_of(old).is_float and b.is_unrounded(value):
            return b.convert(b.data(value), dtype_of(old))
        return value

    def _update(self, node: ast.Update) -> None:
        b, target = self.builder, node.target
        operand = self.evaluate(node.value)

        def updated(old: Term) -> Term:
            return self.at(node, self.binary, node.op, old, operand)

        if not isinstance(target, ast.Name):
            self._change_part(target, operand, updated)
            return
        old = self.evaluate(target)
        new = updated(old)
        if isinstance(old, Array):
            fits = shape_of(new) == old.shape and old.dtype is dtype_of(cast(Operand, new))
            if fits or old.readonly or target.key in self.frame.declared:
                new = self._accumulated(target, new)
                self._store(Place.whole(old), new)
                if target.key not in self.frame.borrowed and shape_of(new) == old.shape:
                    b.keep_marks(old, new)
                    self.rescaling.copied(new, old)
                return
        self.assign(target, self._moved(new, [target]) if isinstance(new, tuple) else new)

    def _change_part(
        self, target: ast.Expr, value: Term, update: Callable[[Term], Term] | None = None
    ) -> None:
        assert isinstance(target, ast.Call | ast.Index)
        b = self.builder
        base, given = self.at(target, self.parts, target)
        if isinstance(base, Array):
            refuse_temporary(base, target)
            if (
                isinstance(base, HostArray)
                and (at := flat_position(target, base, given)) is not None
            ):
                value = update(base.storage.read()[at]) if update else value
                if isinstance(value, NUMERIC) and not shape_of(value):
                    if not _is_ready_for(base, value):
                        value = self.at(target, subscripts.storable, b, base, value, 0)
                    base.storage.write()[at] = value
                    return
                update = None
            whole = filters.whole_filter(b, base, given)
            if whole and self.at(target, whole.write, b, base, value, update):
                return
            place = self.locate(target, base, given)
            self.at(target, self._store, place, update(b.load(place)) if update else value)
            return
        name = target.base if isinstance(target, ast.Index) else None
        if isinstance(base, tuple) or not isinstance(name, ast.Name):
            hint = "only part of an array, or of a tile that a variable holds, can be"
            raise TileBasicError("this cannot be assigned", target.span, hint)
        place = self.at(target, self.part_of_tile, base, name, given)
        tile = cast(Data, base)
        value = update(b.read_tile(tile, place)) if update else value
        part = self.at(target, subscripts.fitted, b, place, value)
        self.assign(name, b.write_tile(tile, place, part))

    def _store(self, place: Place, value: Term) -> None:
        b = self.builder
        floors = place.array.name.endswith("%")
        if floors or not (isinstance(value, Array) and b.copy(place, value)):
            b.store(place, subscripts.fitted(b, place, value))

    def check_assignable(self, name: ast.Name) -> None:
        frame, key = self.frame, name.key
        if key in frame.borrowed:
            hint = f"to write its elements, use {frame.borrowed[key]}[_] = …"
            if frame.label and not self.builder.in_kernel:
                hint += "; for a new value, use another name"
            if name.text != frame.borrowed[key]:
                hint += f"; names ignore case, so {name.text} is {frame.borrowed[key]}"
            raise TileBasicError(
                f"the array {frame.borrowed[key]} cannot be assigned", name.span, hint
            )
        if key in frame.variables:
            is_constant = key in frame.constants
        else:
            found = frame.resolve(key)
            is_constant = found is not None and not isinstance(found, Routine)
        if is_constant:
            raise constant_assigned(name)

    def bind(self, name: ast.Name, value: Term) -> None:
        """Give a variable its own copy of the value."""
        if type(value) not in (int, float) or name.key[-1] in "%$":
            value = self.owned(self.suited(name, value))
            if isinstance(value, Array):
                value = value.but(name=name.text)
        self.frame.variables[name.key] = value

    def is_immutable(self, value: Term) -> bool:
        """Whether it holds no array, and no tile that might become one."""
        if not isinstance(value, tuple):
            return not shape_of(value)
        return _UNCHANGING.issuperset(map(type, value)) or all(map(self.is_immutable, value))

    def owned(self, value: Term) -> Term:
        if isinstance(value, tuple):
            if _UNCHANGING.issuperset(map(type, value)):
                return value
            return tuple([x if type(x) in _UNCHANGING else self.owned(x) for x in value])
        if value is subscripts.WHOLE_AXIS:
            raise TileBasicError("_ stands for a whole axis, and only in a subscript")
        own = self.builder.own(value)
        if self.rescaling.notes:
            self.rescaling.copied(value, own)
        return own

    def suited(self, name: ast.Name, value: Term) -> Term:
        """A name that ends in $ holds a string, and one that ends in % holds I32."""
        b = self.builder
        if name.key[-1] == "$" and not isinstance(value, str):
            hint = "STR$(x) makes a string of a number"
            raise TileBasicError(f"{name.text} holds a string, not {describe(value)}", hint=hint)
        if name.key[-1] != "%":
            return value
        x: Any = value if type(value) in (int, np.int32) else operators.floor_to_integer(b, value)
        return b.typed(int(x) if not b.in_kernel and not shape_of(x) else x, I32)

    # ------------------------------------------------------------ declarations

    def declare(self, name: ast.Name, value: Term, borrowed: bool = False) -> None:
        """Name an array, or a tile that hides calls as an array does."""
        frame = self.frame
        if name.key in frame.constants:
            raise constant_assigned(name)
        if isinstance(value, HostArray):
            is_same = value.name == name.text and not value.temporary
            value = value if is_same else value.but(name=name.text, temporary=False)
        elif isinstance(value, Array):
            value = value.but(name=name.text)
        frame.variables[name.key] = value
        frame.declared.add(name.key)
        frame.borrowed.pop(name.key, None)
        if borrowed:
            frame.borrowed[name.key] = name.text

    def _const(self, node: ast.Const) -> None:
        self.define(node.name, self.argument(node.value))

    def define(self, name: ast.Name, value: Term) -> None:
        if name.key in self.frame.borrowed:
            self.check_assignable(name)
        self.bind(name, self.builder.constant(value, f"CONST {name.text}"))
        value = self.frame.variables[name.key]
        if isinstance(value, Array):
            self.frame.variables[name.key] = value.but(readonly=True)
        elif isinstance(value, tuple):
            self.frame.variables[name.key] = each_array(value, partial(replace, in_constant=True))
        self.frame.constants.add(name.key)

    def _dim(self, node: ast.Dim) -> None:
        self.declare(node.name, self.new_array(node, self.builder.zeros))

    def new_array(self, node: ast.Dim, make: Callable[[Shape, DType, Term | None], Term]) -> Term:
        b, name = self.builder, node.name
        if name.key[-1] == "$":
            raise TileBasicError("an array cannot hold strings", name.span, "a tuple can")
        if b.in_kernel:
            self.check_assignable(name)
        like = self.evaluate(node.like) if node.like else None
        extents = [self.evaluate(extent) for extent in node.extents]
        layout = extents[0] if len(extents) == 1 and isinstance(extents[0], Layout) else None
        if isinstance(like, Array) and like.nesting and not b.in_tile_kernel:
            layout = tensors.compact_like(tensors.layout_of(b, like))
        if like is None:
            shape, dtype = b.extents(layout.sizes if layout else extents), F32
        elif isinstance(like, Operand):
            shape, dtype = b.extents(shape_of(like)), dtype_of(like)
        else:
            raise TileBasicError(f"LIKE needs an array, not {describe(like)}")
        if not shape:
            raise TileBasicError(f"{name.text} needs at least one extent", hint="DIM A(10) has one")
        if node.dtype:
            dtype = self.at(node.dtype, element_type, self.evaluate(node.dtype))
        elif name.key[-1] == "%":
            dtype = I32
        if layout and not b.in_tile_kernel:  # the compiler lays tiles out
            return self.at(node, tensors.allocate, b, layout, lambda flat: make(flat, dtype, None))
        return self.at(node, make, shape, dtype, like)

    def _view(self, node: ast.View) -> None:
        value = self.evaluate(node.value)
        is_copy = isinstance(value, HostArray) and value.temporary and value.readonly
        if is_copy or not isinstance(value, Array):
            is_new = is_copy or isinstance(value, np.ndarray)
            found = "a new array, not part of one" if is_new else describe(value)
            raise TileBasicError(
                f"VIEW cannot name this without a copy: it is {found}",
                node.value.span,
                "VIEW takes a slice inside an array, its TRANSPOSE or TILED, or a RESHAPE that "
                "strides can express; plain = copies",
            )
        self.declare(node.name, value, borrowed=True)

    def _array(self, name: ast.Name, statement: str) -> Array:
        array = self.evaluate(name)
        if not isinstance(array, Array):
            raise TileBasicError(f"{statement} needs an array, not {describe(array)}", name.span)
        return array

    def tile(self, node: ast.Tile) -> None:
        if self.frame.variables.get(node.name.key) is NONE:
            return
        b, array = self.builder, self._array(node.name, "TILE")
        tile = b.extents([self.evaluate(extent) for extent in node.extents], "a tile's extent")
        if not 0 < len(tile) <= len(array.shape):
            axes = plural(len(array.shape), "axis", "axes")
            raise TileBasicError(f"{array.name} has {axes} but its tile has {len(tile)}")
        # A tile as wide as an empty axis becomes one element of padding.
        pairs = zip(tile, array.shape[-len(tile) :], strict=True)
        if any(length == 0 and not (is_known(n) and n == 0) for length, n in pairs):
            raise TileBasicError("a tile's extents must be positive")
        if 0 in tile and array.pad is None:
            array = array.but(pad=b.typed(0, array.dtype))
        tile = tuple(max(length, 1) for length in tile)
        self.frame.variables[node.name.key] = array.but(tile=tile)
        if node.pad:
            self._pad(node.name, node.pad)

    def _pad(self, name: ast.Name, node: ast.Expr) -> None:
        if self.frame.variables.get(name.key) is NONE:
            return
        b, array = self.builder, self._array(name, "PAD")
        given = self.evaluate(node)
        mode = self.at(node, stencils.pad_mode, given) if isinstance(given, str) else None
        value = False if mode else self.at(node, b.scalar, given, "PAD")
        if is_known(value) and array.dtype.is_integer and abs(float(value)) == float("inf"):
            value = b.convert(value, array.dtype)  # the type's own extreme, for generic kernels
        element = Array(dtype=array.dtype, shape=(), name=array.name)  # which is never read-only
        pad = self.at(node, subscripts.storable, b, element, value, 0)
        self.frame.variables[name.key] = array.but(pad=pad, pad_mode=mode)

    # ------------------------------------------------------------ the rest

    def _assert(self, node: ast.Assert) -> None:
        condition = self.condition(node.condition)
        if condition is True:
            return
        message: tuple[str, ...] = (Assertion("Assertion failed"),)
        if node.message:
            text = self.evaluate(node.message)
            if not isinstance(text, str):
                raise TileBasicError("ASSERT's message must be a string", node.message.span)
            message = Assertion("Assertion failed: "), text
        self.at(node, self.builder.check, condition, message)

    def using(self, node: ast.PrintUsing, held: Callable[[Data], _T]) -> tuple[str, list[str | _T]]:
        """The format, and the values. Each is `held` at once, as the next may change an array."""
        first, *rest = (item for item in node.items if not isinstance(item, str))
        if not isinstance(form := self.evaluate(first), str):
            message = f"PRINT USING needs a string as its format, not {describe(form)}"
            raise TileBasicError(message, first.span)
        values: list[str | _T] = []
        for item in rest:
            for x in flatten([self.evaluate(item)]):
                is_text = isinstance(x, str | DType | Layout)
                values.append(str(x) if is_text else held(self.at(item, self.builder.typed, x)))
        return form, values

    def _call_statement(self, node: ast.CallStatement) -> None:
        callee = node.call.callee
        if isinstance(callee, ast.Name) and isinstance(self.callee(callee), Array):
            hint = "assign to it, or PRINT it"
            raise TileBasicError(f"{callee.text} is an array, and cannot be called", hint=hint)
        self.call_or_tile(node.call)

    def enter(self, routine: Routine, args: Sequence[Term], keywords: Mapping[str, Term]) -> Frame:
        """The frame in which a FUNCTION or SUB starts."""
        given = match_arguments(routine, args, keywords)
        caller, self.frame = self.frame, Frame(routine.resolve, routine.name)
        try:
            for parameter in routine.node.parameters:
                value = given.get(parameter.name.key)
                if value is None:
                    if parameter.default is None:
                        raise missing_argument(routine, parameter)
                    value = NONE if parameter.is_array else self.argument(parameter.default)
                if parameter.is_array and not (parameter.default and value is NONE):
                    self._check_array(routine, parameter, value)
                self._bind_parameter(parameter, value)
            return self.frame
        finally:
            self.frame = caller

    def returned(self, routine: Routine, value: Term | None) -> Term | None:
        """A FUNCTION whose name ends in $ or % gives what a variable of that name would hold."""
        return value if value is None else self.suited(routine.node.name, value)

    def _check_array(self, routine: Routine, parameter: ast.Parameter, value: Term) -> None:
        """Hold an argument to its parameter's extents and type, and name its sizes."""
        b, frame, shape = self.builder, self.frame, shape_of(value)
        needs = f"{routine.name} needs {parameter.name.text}"
        if not has_axes(value):
            raise TileBasicError(f"{needs} to be an array, not {describe(value)}")
        dtype = element_type(self.evaluate(parameter.dtype)) if parameter.dtype else dtype_of(value)
        if dtype is not dtype_of(value):
            raise WrongType(f"{needs} to hold {dtype}, not {dtype_of(value)}")
        for node, extent in zip(parameter.extents or (), shape, strict=False):
            if isinstance(node, ast.Name) and node.key not in frame.variables:
                frame.variables[node.key] = b.size(extent)
                frame.constants.add(node.key)
        wanted = [b.extent(self.evaluate(node), "an extent") for node in parameter.extents or ()]
        wanted = list(shape_of(self.evaluate(parameter.like))) if parameter.like else wanted
        if wanted and len(wanted) != len(shape):
            axes = plural(len(wanted), "axis", "axes")
            raise TileBasicError(f"{needs} to have {axes}, not {len(shape)}")
        for axis, (expected, extent) in enumerate(zip(wanted, shape, strict=False)):
            if expected is not extent:
                message = (f"{needs}'s size along axis {axis} to be ", expected, ", not ", extent)
                b.check(b.index("eq", expected, extent), message)

    def _bind_parameter(self, parameter: ast.Parameter, value: Term) -> None:
        b, name = self.builder, parameter.name
        if isinstance(value, Array) and not getattr(value, "temporary", False):
            self.declare(name, value, borrowed=True)
            return
        if isinstance(value, tuple) and any(getattr(x, "in_list", False) for x in flatten(value)):
            self.frame.variables[name.key] = value
            return
        if parameter.dtype and not parameter.is_array:
            dtype = element_type(self.evaluate(parameter.dtype))
            value = b.convert(b.typed(value, dtype), dtype)
        if parameter.is_const:
            self.define(name, value)
        else:
            self.bind(name, value)


def elements_of(array: HostArray) -> tuple[object, ...]:
    """Equal for two arrays that are the same elements in the same order."""
    return id(array.storage), array.offset, array.shape, array.strides, array.nesting


def _is_ready_for(array: HostArray, value: Term) -> bool:
    """Whether a scalar can be stored as it is."""
    return type(value) is array.dtype.numpy.type and not array.readonly and array.name[-1:] != "%"


def constant_assigned(name: ast.Name) -> TileBasicError:
    return TileBasicError(
        f"{name.text} is a constant or a size, and cannot be assigned",
        name.span,
        "use another name for the variable; names ignore case",
    )
