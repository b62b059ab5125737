"""The shapes and types that are certain before a program runs.

An array parameter with no AS may hold any type, so a kernel is tried with several (`trial.py`), and
a type is stated only if all the trials agree. Types only ever promote, so one that holds from I8 to
F64 holds for all. With `KERNEL K(X(N), …)`:

    X(BID)          I8, F16, F32, F64       TYPEOF(X)
    X(BID) > 0      BOOL each time          BOOL
    X(BID) * 2      I32, F32, F32, F64      no type, but a remark on what F16 and F32 would give

If the file itself launches the kernel, and always with the same types, those are used instead.
So too a FUNCTION has what all its calls agree on, if they are all in kernels or at the top level.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

from tilebasic.check.arguments import Argument, ArrayArgument, IntegerFacts
from tilebasic.check.builder import NeedsSizes
from tilebasic.check.emitter import TooLong
from tilebasic.check.kernel import KernelChecker
from tilebasic.check.signature import Signature
from tilebasic.editors.host_trial import HostTrial, HostTrialBuilder, as_routine
from tilebasic.editors.project import Project
from tilebasic.editors.trial import (
    Extent,
    Sighting,
    ThreadTrialBuilder,
    Trial,
    TrialBuilder,
    undecided,
)
from tilebasic.errors import TileBasicError
from tilebasic.host.dialect import as_one_kernel
from tilebasic.ir.core import Type, Value
from tilebasic.operations.builder import element_type
from tilebasic.runtime.stack import deep_stack
from tilebasic.semantics.dtypes import BOOL, F32, F64, I64, DType
from tilebasic.syntax import ast
from tilebasic.values.core import Routine, Weak

_GUESSES = (F32, F64, DType.F16, DType.I8)  # for arrays. With F64, plain scalars are floats.
_ANY_SIZE = IntegerFacts(divisor=1, small=False, negative=False)
_MOST_CALLS = 20  # of a FUNCTION, whose callers are all tried for its sake
_AS_CALLED = "This is as this file calls it, and an extent has the caller's name for it."
_SHAPED = ("ARANGE", "ZEROS", "ONES", "TILES", "CDIV")  # built-ins that take only integers


class Fact(NamedTuple):
    shape: tuple[Extent, ...]
    dtype: str  # empty if it is not known
    is_array: bool
    tile: tuple[Extent, ...]
    remark: str

    def __str__(self) -> str:
        """As in `128 × BN F32`."""  # noqa: RUF002
        return " ".join(filter(None, (spelt_shape(self.shape), self.dtype)))


def spelt_shape(shape: tuple[Extent, ...]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, shape))


Facts = dict[ast.Expr, Fact]


class Shapes:
    """Of one version of a file. Each definition is tried when it is first asked about."""

    def __init__(self, project: Project) -> None:
        self._project, self._program = project, project.main.program
        self._facts: dict[ast.Definition | None, Facts] = {}
        self._trials = cache(
            lambda node: _try_kernel_types(self._signature(node), self._launched_types(node))
        )

    def between(self, first: int, last: int) -> Iterator[Facts]:
        """For each scope that has some of these lines."""
        for node in self._program.definitions.values():
            if node.span.line <= last and first <= node.span.end_line:
                yield self._of(node)
        if any(n.span.line <= last and first <= n.span.end_line for n in self._program.body):
            yield self._of(None)

    def _of(self, node: ast.Definition | None) -> Facts:
        if node not in self._facts:
            self._facts[node] = {}
            with suppress(TileBasicError, NeedsSizes, TooLong), deep_stack():
                self._facts[node] = self._work_out(node)
        return self._facts[node]

    def _work_out(self, node: ast.Definition | None) -> Facts:
        module = self._project.module
        if node is None and (one := as_one_kernel(self._program)):
            signature = self._signature(one.kernel)
            return _kernel_facts(signature, {}, _try_kernel_types(signature, {}))
        if node is None:
            return _agreed([trial.sightings for trial in self._host])
        if node.span.line in self._project.main.parsed.broken:
            return {}
        if isinstance(node, ast.Kernel):
            return _kernel_facts(
                self._signature(node), self._launched_types(node), self._trials(node)
            )
        trials = [_try_on_host(Routine(node, module), variant) for variant in (0, 1)]
        return self._as_called(node) | _agreed([trial.sightings for trial in trials])

    def _signature(self, kernel: ast.Definition) -> Signature:
        return Signature(Routine(kernel, self._project.module))

    def _as_called(self, function: ast.Definition) -> Facts:
        mentions, calls = self._mentions[function.name.key], list[Facts]()
        if len(mentions) > _MOST_CALLS or function.name.key in self._unparsed:
            return {}
        for call in mentions:
            caller = self._project.main.definition_at(call.span.line)
            if (
                isinstance(caller, ast.Kernel)
                and caller.span.line not in self._project.main.parsed.broken
            ):
                trials: Sequence[Trial] = self._trials(caller)
            elif caller is None and self._program.body and not as_one_kernel(self._program):
                trials = self._host
            else:
                return {}
            calls.append(_agreed([trial.in_calls.get(call.span, {}) for trial in trials]))
        facts = {}
        for node in filter(lambda node: all(node in call for call in calls), ast.walk(function)):
            if calls and isinstance(node, ast.Expr):
                seen = [call[node] for call in calls]
                if len({len(fact.shape) for fact in seen}) == 1:
                    dtype = seen[0].dtype * all(fact.dtype == seen[0].dtype for fact in seen)
                    shape, tile = _common([x.shape for x in seen]), _common([x.tile for x in seen])
                    facts[node] = Fact(shape, dtype, seen[0].is_array, tile, _AS_CALLED)
        return facts

    @cached_property
    def _host(self) -> list[HostTrial]:
        routine = as_routine(self._program.body, self._project.module)
        first = _try_on_host(routine, 0)
        return [first, _try_on_host(routine, 1)] if first.builder.probes else [first]

    @cached_property
    def _mentions(self) -> dict[str, list[ast.Node]]:
        """Of each definition: the calls, and the names that are not called."""
        found: dict[str, list[ast.Node]] = {key: [] for key in self._program.definitions}
        seen = {node.name for node in self._program.definitions.values()}
        for node in ast.walk(*self._program.block):
            name = node.callee if isinstance(node, ast.Call) else node
            if isinstance(name, ast.Name) and name.key in found and name not in seen:
                seen.add(name)
                found[name.key].append(node)
        return found

    @cached_property
    def _unparsed(self) -> set[str]:
        """The words of the lines that have a syntax error."""
        parsed = self._project.main.parsed
        return {token.key for token in parsed.tokens if token.line in parsed.broken}

    def _launched_types(self, kernel: ast.Kernel) -> dict[str, DType]:
        mentions = self._mentions[kernel.name.key]
        if not mentions or not self._program.body or kernel.name.key in self._unparsed:
            return {}
        first, *others = (self._host[0].launches.get(node.span, {}) for node in mentions)
        return {key: x for key, x in first.items() if all(x is o.get(key) for o in others)}


def _try_on_host(routine: Routine, variant: int) -> HostTrial:
    """A FUNCTION may be called in a kernel too, where sizes are not weak."""
    trial = HostTrial(HostTrialBuilder(variant, not (variant and routine.name)), routine)
    for node in ast.walk(*routine.node.parameters):
        if isinstance(node, ast.Parameter):
            for name in (node.name, *(node.extents or ())):
                if isinstance(name, ast.Name):
                    trial.frame.variables[name.key] = undecided()
                    trial.frame.declared.add(name.key)
    trial.run(routine.node.body)
    return trial


def _unstated(signature: Signature) -> dict[str, str]:
    return {key: p.name.text for key, p in signature.arrays.items() if not _states_type(p)}


def _try_kernel_types(signature: Signature, launched: Mapping[str, DType]) -> list[Trial]:
    has_guesses = bool(_unstated(signature).keys() - launched.keys())
    guesses = _GUESSES if has_guesses else _GUESSES[:2]
    return [_try_kernel(signature, launched, guess, has_guesses) for guess in guesses]


def _kernel_facts(signature: Signature, launched: Mapping[str, DType], tried: list[Trial]) -> Facts:
    unstated, trials = _unstated(signature), [trial.sightings for trial in tried]
    guessed = [text for key, text in unstated.items() if key not in launched]
    facts = _agreed(trials)
    remark = "Types follow this file's launches." if unstated.keys() & launched.keys() else ""
    for node, fact in facts.items():
        seen = {x: trial[node] for x, trial in zip(_GUESSES, trials, strict=False) if node in trial}
        sources = {sighting.source for sighting in seen.values()}
        if len(sources) == 1 and (source := sources.pop()) in guessed:
            is_itself = isinstance(node, ast.Name) and node.key == source.upper()
            fact = fact._replace(dtype="" if is_itself else f"TYPEOF({source})")
        elif not fact.dtype and guessed:
            fact = fact._replace(remark=_cases(seen, guessed))
        facts[node] = fact._replace(remark=fact.remark or remark)
    return facts


def _states_type(parameter: ast.Parameter) -> bool:
    return isinstance(parameter.dtype, ast.Name) and parameter.dtype.key in DType.__members__


def _cases(seen: Mapping[DType, Sighting], guessed: list[str]) -> str:
    """As in `It is F32 if A and B hold F32 or F16.`"""
    cases: dict[str, list[str]] = {}
    for guess, sighting in seen.items():
        if guess in (F32, DType.F16) and not sighting.is_weak:
            cases.setdefault(sighting.dtype.name, []).append(guess.name)
    *others, last = guessed
    arrays = f"{', '.join(others)} and {last} hold" if others else f"{last} holds"
    parts = [f"{dtype} if {arrays} {' or '.join(held)}" for dtype, held in cases.items()]
    return f"It is {', and '.join(parts)}." if parts else ""


def _common(shapes: list[tuple[Extent, ...]]) -> tuple[Extent, ...]:
    return tuple(x[0] if len(set(x)) == 1 else "?" for x in zip(*shapes, strict=False))


def _agreed(trials: list[dict[ast.Expr, Sighting]]) -> Facts:
    """The first two trials have different probes, and the second has the widest types."""
    facts = {}
    for node in {node: None for trial in trials for node in trial}:
        seen = [trial[node] for trial in trials if node in trial]
        if len(seen) < min(2, len(trials)) or len({len(x.shape) for x in seen}) > 1:
            continue
        first, dtype = seen[0], ""
        if len({(x.dtype, x.is_weak) for x in seen}) == 1 and node in trials[:2][-1]:
            dtype = first.dtype.name
            dtype = ("float" if first.dtype.is_float else "integer") if first.is_weak else dtype
        shape, tile = _common([x.shape for x in seen]), _common([x.tile for x in seen])
        facts[node] = Fact(shape, dtype, first.is_array, tile, "")
    return facts


def _try_kernel(
    signature: Signature, launched: Mapping[str, DType], guess: DType, has_guesses: bool
) -> Trial:
    node = signature.routine.node
    kind = ThreadTrialBuilder if getattr(node, "is_thread", False) else TrialBuilder
    b = kind(_GUESSES.index(guess))
    trial = Trial(b, signature.routine)
    trial.has_guessed_types = has_guesses
    checker, integers = KernelChecker(signature, {}, (), trial), _integers(node)

    def choose(choice: ast.Choose) -> None:
        for name, *options in zip(choice.names, *choice.alternatives, strict=True):
            values = [trial.argument(option) for option in options]
            if len(values) > 1 and {type(x) for x in values} != {int}:
                trial.frame.variables[name.key] = undecided()
            else:
                trial.define(name, Weak(b.unknown()) if len(values) > 1 else values[0])

    trial.statements |= {ast.Choose: choose, ast.Tile: trial.tile}
    arguments: dict[str, Argument] = {}
    for parameter in signature.parameters:
        name, stated = parameter.name, None
        trial.frame.variables[name.key] = undecided()
        if _states_type(parameter) and parameter.dtype:
            stated = element_type(trial.evaluate(parameter.dtype))
        if parameter.is_array:
            sizes = (_ANY_SIZE,) * len(signature.model(name.key).extents or (1,))
            dtype = stated or launched.get(name.key, guess)
            arguments[name.key] = ArrayArgument(dtype, sizes, sizes, 1, False, 0)
        elif stated or not parameter.dtype:
            is_flag = getattr(parameter.default, "key", "") in ("TRUE", "FALSE")
            plain = F64 if guess is F64 and name.key not in integers else I64
            dtype = stated or (BOOL if is_flag else plain)
            value = b.unknown(dtype) if parameter.is_const else Value(Type(dtype))
            give = trial.define if parameter.is_const else trial.bind
            give(name, value if stated or is_flag else Weak(value))
    checker.start(arguments)
    for origin, scalar in checker.parameters.scalars.items():
        b.unknowns.add(scalar.value)
        is_flat = origin.key in signature.flat
        array = signature.arrays[origin.key].name.text
        if origin.kind == "extent":
            b.name(scalar.value, f"SIZE({array})" if is_flat else scalar.value.name)
    for parameter in signature.arrays.values():
        trial.note(parameter.name, trial.frame.variables[parameter.name.key])
    trial.run(node.body)
    return trial


def _integers(kernel: ast.Definition) -> set[str]:
    """The names that stand in a shape, and so cannot be floats."""
    parts: list[ast.Node] = []
    nodes = list(ast.walk(kernel))
    for node in nodes:
        parts += getattr(node, "extents", None) or ()
        if isinstance(node, ast.Call) and getattr(node.callee, "key", "") in _SHAPED:
            parts += node.args
    found = {name.key for name in ast.walk(*parts) if isinstance(name, ast.Name)}
    for node in reversed(nodes):
        if isinstance(node, ast.Const) and node.name.key in found:
            found |= {name.key for name in ast.walk(node.value) if isinstance(name, ast.Name)}
    return found
