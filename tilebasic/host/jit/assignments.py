"""Translates assignments: to variables, to elements and slices, and those that append.

Whatever might make the code exit comes first, and one last line changes the variables. An array
that nothing else holds is not copied, but takes its variable's name.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilebasic.host import flow
from tilebasic.host.jit import arrays, operators, variables
from tilebasic.host.jit.arrays import is_array
from tilebasic.host.jit.calls import Callee, CallTranslator
from tilebasic.host.jit.operators import is_plain
from tilebasic.host.jit.profile import ARRAYS, Profile
from tilebasic.host.jit.source import Operand, Untranslatable
from tilebasic.host.jit.tiles import Tile
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Resolver, Routine


class AssignmentTranslator(CallTranslator):
    def __init__(
        self,
        steps: Sequence[flow.Step],
        profile: Profile,
        resolve: Resolver,
        definition: ast.Definition | None,
        callee: Callable[[Routine], Callee | None],
    ) -> None:
        super().__init__(profile, resolve, callee)
        self.hot = set(profile.hot.copy())
        self._constants = {step.name.key for step in steps if isinstance(step, ast.Const)}
        self.growing = {
            name.key
            for at in self.hot
            if (name := _appended_to(steps[at])) and self.seen(name.key) & {str, tuple}
        }
        self.parameters = definition.parameters if definition else ()

    def suited(self, name: ast.Name, x: Operand) -> Operand:
        """For a name that may end in $ or %."""
        s = self.source
        if name.key[-1] == "$":
            return s.narrowed(x, frozenset({str}))
        if name.key[-1] != "%" or x.types == {np.int32}:
            return x
        if x.types == {float}:
            x = Operand.of(f"{s.name(math.floor)}({x.code})", int)
        if x.types <= {int, np.int32}:
            return operators.converted(s, x, np.int32)
        return Operand.of(s.temporary(f"evaluator.suited({s.name(name)}, {x.code})"), np.int32)

    def storable(self, name: ast.Name, x: Operand) -> Operand:
        """After this, nothing can stop the assignment."""
        held = self.seen(name.key)
        if name.key in self._constants or not is_plain(x.types) or not held:
            raise Untranslatable
        if arrays := frozenset(kind for kind in held if issubclass(kind, HostArray)):
            self.source.exit_if(f"type({self.local(name.key)}) in {self.source.name(arrays)}")
        return self.source.narrowed(self.suited(name, x), held)

    def assign(self, step: ast.Assign) -> None:
        s, nodes = self.source, [step.value]
        if len(step.targets) > 1 and isinstance(step.value, ast.Tuple):
            nodes = list(step.value.items)
        names = [target for target in step.targets if isinstance(target, ast.Name)]
        values = [self.value(node) for node in nodes]
        if len(step.targets) > len(nodes):
            values = self._unpacked(values[0], step.targets)
        if len(names) == len(values) and any(map(is_array, values)):
            self._assign_arrays(names, values)
        elif len(names) == len(values):
            stored = [self.storable(n, self._scalar(x)) for n, x in zip(names, values, strict=True)]
            codes = ", ".join(x.code for x in stored)
            s.add(f"{', '.join(self.local(name.key) for name in names)} = {codes}")
        elif names or (len(values) > 1 and any(map(self._is_slice, step.targets))):
            raise Untranslatable
        else:  # an exit between two stores repeats the first, with the same value
            for target, x in zip(step.targets, list(map(s.held, values)), strict=True):
                self._store(target, x)

    def _assign_arrays(self, names: Sequence[ast.Name], values: Sequence[Operand]) -> None:
        """An array that one of the names gives up is moved, so `A, B = B, A` copies nothing."""
        s, targets = self.source, [self.local(name.key) for name in names]
        if len(set(targets)) < len(targets) or any(tuple in self.seen(x.key) for x in names):
            raise Untranslatable
        given = [x.code for x in values]
        moves = {at for at, x in enumerate(given) if x in targets and x not in given[:at]}
        rest = ", ".join(local for local in targets if local not in given)
        free = s.temporary(f"[{rest}]") if len(moves) < len(given) else ""
        stored, renamed = [], []
        for at, (name, x) in enumerate(zip(names, values, strict=True)):
            if not is_array(x):
                stored.append(self.storable(name, self._scalar(x)).code)
                continue
            self._check_array_name(name)
            if HostArray not in x.types:
                if name.role is ast.Role.UPDATE and len(names) == 1:
                    x = Operand.of(arrays.applied(s, variables.accumulated, targets[at], x), Tile)
                x = Operand.of(arrays.applied(s, variables.as_array, x), HostArray)
            elif x.types != {HostArray} and len(names) == 1:
                raise Untranslatable
            elif at not in moves:
                x = self._own(x, free)
            stored.append(self._assignable(name, x.code))
            renamed.append((stored[-1], name))
        changes = "".join(f"{self._renaming(local, name)}; " for local, name in renamed)
        s.add(f"{changes}{', '.join(targets)} = {', '.join(stored)}")
        s.forget_views()

    def _assignable(self, name: ast.Name, code: str) -> str:
        s = self.source
        return s.temporary(f"{s.name(variables.assignable)}(frame, {s.name(name.key)}, {code})")

    def _renaming(self, local: str, name: ast.Name) -> str:
        return f"{local}.__dict__.update({self.source.name(variables.as_variable(name.text))})"

    def _own(self, x: Operand, free: str) -> Operand:
        s = self.source
        s.exit_if(f"evaluator.builder.has_edges and not getattr({x.code}, 'temporary', False)")
        code = arrays.watched(s, x).code
        owned = f"{s.name(variables.owned)}(evaluator.builder, {code}, {free})"
        return Operand.of(owned, HostArray)

    def _check_array_name(self, name: ast.Name) -> None:
        """For a variable that is given an array. Only a frame knows if a parameter is borrowed."""
        if name.key in self._constants or name.key[-1] in "%$":
            raise Untranslatable
        if HostArray not in self.seen(name.key):
            raise Untranslatable
        self.needs_frame |= any(name.key == p.name.key for p in self.parameters)

    def _scalar(self, x: Operand) -> Operand:
        """A tuple that holds arrays is the evaluator's, which knows when they need no copy."""
        if tuple in x.types and not x.is_flat:
            x = self.source.held(x)
            self.source.exit_if(f"not evaluator.is_immutable({x.code})")
        return x

    def _unpacked(self, x: Operand, targets: Sequence[ast.Expr]) -> list[Operand]:
        s, names = self.source, [target for target in targets if isinstance(target, ast.Name)]
        if x.types != {tuple} or len(names) < len(targets):
            raise Untranslatable
        x = s.held(x)
        s.exit_if(f"len({x.code}) != {len(names)}")
        items = [s.temporary(f"{x.code}[{at}]") for at in range(len(names))]
        types = [self.seen(name.key) | ({int} if name.key[-1] == "%" else set()) for name in names]
        types = [ARRAYS if kinds == {HostArray} else kinds for kinds in types]
        return list(map(s.guarded, items, types))

    def update(self, step: ast.Update) -> None:
        s, target, operand = self.source, step.target, self.source.held(self.value(step.value))
        if not isinstance(target, ast.Name):
            self._store(target, operand, step.op)
            return
        old = self.value(target)
        new = self.binary(step.op, old, operand)
        if old.types == {HostArray}:
            self._check_array_name(target)
            arrays.applied(s, variables.update, "frame", s.name(target), old.code, new)
            s.forget_views()
        else:
            s.add(f"{self.local(target.key)} = {self.storable(target, new).code}")

    def _is_slice(self, target: ast.Expr) -> bool:
        """Whether it has been seen to be more than one element."""
        return HostArray in self.seen(target)

    def _store(self, target: ast.Expr, x: Operand, op: str = "") -> None:
        s, array = self.source, self.array_of(target)
        if array is None or not isinstance(target, ast.Call | ast.Index):
            raise Untranslatable
        if self._is_slice(target):
            part = self.sliced(array, target)
            is_copy = not op and (x.types == {HostArray} or not is_array(x))
            on_device = f"{s.name(variables.is_on_device)}({part.code}, {x.code})"
            with s.block(f"if {on_device if is_copy else False}"):
                s.add(f"{s.name(variables.store_on_device)}({part.code}, {x.code})")
            with s.block("else"):
                arrays.applied(s, variables.store, part.code, self.binary(op, part, x) if op else x)
            s.forget_views()
            return
        at = self.subscripts(target)
        if op:
            x = operators.binary(s, op, self.element(array, at, target), x)
        if not all(issubclass(kind, int | float | np.generic) for kind in x.types):
            raise Untranslatable
        x = operators.within(s, s.held(x), -(2**53), 2**53)  # beyond, NumPy rounds twice for F32
        view = f"views[type({x.code})][{array.code}]"
        view = s.view(next(iter(x.types)), array) if len(x.types) == 1 else view
        s.add(f"{view}{at} = {(x.unboxed or x).code}")

    def extended(self, step: ast.Assign | ast.Update) -> ast.Name | None:
        """The string or the tuple that the step appends to."""
        name = _appended_to(step)
        return name if name and self.seen(name) in operators.JOINABLE else None

    def append(self, name: ast.Name, step: ast.Assign | ast.Update) -> None:
        """In place, so that a loop of these takes linear time."""
        s, types = self.source, self.seen(name)
        if isinstance(step, ast.Assign) and isinstance(step.value, ast.Chain):
            first, *links = step.value.links
            more = s.held(self.chain(self.value(first.operand), links))
        else:
            more = self.plain(step.value)
        if more.types != types or name.key in self._constants:
            raise Untranslatable
        x = self.variable(name.key, types, as_list=True)
        operators.check_length(s, x, more)
        if tuple in types:
            more = self.owned(more, step)
            s.add(f"if type({x.code}) is tuple: {x.code} = list({x.code})")
        s.add(f"{x.code} += {more.code}")


def _appended_to(step: flow.Step) -> ast.Name | None:
    """The x of `x += …` or `x = x + … + …`."""
    match step:
        case ast.Update(target=ast.Name() as name, op="+"):
            return name
        case ast.Assign(targets=(ast.Name(key=key),), value=ast.Chain(first=ast.Name() as name)):
            assert isinstance(step.value, ast.Chain)
            if name.key == key and all(link.op == "+" for link in step.value.links):
                return name
    return None
