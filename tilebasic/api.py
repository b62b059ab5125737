"""TileBASIC from Python."""

import itertools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cache, cached_property, lru_cache, partial
from importlib import import_module
from inspect import Signature
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self, cast

from tilebasic.devices import GPU_DEVICES
from tilebasic.devices.base import Device
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.calls import blame_caller, is_in_library
from tilebasic.frameworks import BY_HANDLE
from tilebasic.host import loading
from tilebasic.host.dialect import OneKernel, as_one_kernel
from tilebasic.host.interpreter import Interpreter, dry_run
from tilebasic.host.module import Module
from tilebasic.host.ports import Ports
from tilebasic.host.program import call_one_kernel, run_program
from tilebasic.host.spelling import check_spellings
from tilebasic.inspection.methods import Runner, ToolMethods
from tilebasic.inspection.statements import handlers
from tilebasic.pickles import recipes
from tilebasic.runtime.devices import check_device_name, find_device, synchronize_all
from tilebasic.runtime.direct import NAMES, DirectCaller, Flat
from tilebasic.runtime.loans import Loan, keys_for
from tilebasic.signatures import docstring_of, python_signature
from tilebasic.syntax import ast
from tilebasic.syntax.parser import parse, parse_file
from tilebasic.values.core import HostArray, Routine

if TYPE_CHECKING:
    from tilebasic.autograd import Operation, Part

DeviceName = str | Device | None

_handles = map(str, itertools.count())


def load(path: str | os.PathLike[str], device: DeviceName = None) -> "Definitions":
    """Read a file's KERNELs, FUNCTIONs and SUBs. None of its host statements run.

    `device` is "gpu", "tileir", "cpu" or "reference". Kernels are compiled when first called.
    """
    return _definitions_of(parse_file(_path_text(path)), _checked(device))


def compile(text: str, device: DeviceName = None) -> "Definitions":
    """As `load`, from source text."""
    if not isinstance(text, str):
        raise TileBasicError("compile takes source text", hint="load takes a file's path")
    return _definitions_of(parse(text), _checked(device))


def run(
    path: str | os.PathLike[str], device: DeviceName = None, inputs: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Run a whole program, and return its variables. `inputs` answers its INPUTs by name."""
    program, inputs = parse_file(_path_text(path)), inputs or {}
    if not hasattr(inputs, "values") or not all(isinstance(name, str) for name in inputs):
        raise TileBasicError('inputs are given by name, as in inputs={"N": 3}')
    loan = Loan(list(inputs.values()), _checked(device), program.source.name)
    advice = 'give it with inputs={{"{name}": ...}}'
    ports = Ports(list(zip(inputs, loan.values, strict=True)), advice=advice)
    names = [node for node in ast.walk(*program.body) if isinstance(node, ast.Name)]
    spellings = {name.key: name.text for name in reversed(names)}
    module = loading.load(program)
    try:
        variables = run_program(program, Interpreter(loan.launcher, ports, handlers()), module)
        values = loan.finish(tuple(variables.values()))
        return _Variables(zip((spellings.get(key, key) for key in variables), values, strict=True))
    finally:
        module.release()


def sync() -> None:
    """Wait for every launch so far, and raise the first run-time error among this thread's."""
    synchronize_all()


class JitFunction(ToolMethods):
    """A KERNEL, FUNCTION or SUB. Its results are arrays of the same library as its first array."""

    _forward: "JitFunction | None" = None  # if it is another's `backward`

    def __init__(
        self, routine: Routine, device: DeviceName, owner: "Definitions | None" = None
    ) -> None:
        self.routine, self._device, self._owner = routine, device, owner
        self._caller = _direct_caller(routine, device)
        self._caller.differentiate = self._differentiate
        self._caller.trace = partial(self._trace, "call")
        self._handle = next(_handles)
        BY_HANDLE[self._handle] = self
        self.__name__, self.__doc__ = routine.name, docstring_of(routine.node)

    @property
    def __signature__(self) -> Signature:
        return python_signature(self.routine.node)

    def __get__(self, holder: object, kind: type | None = None) -> Self:
        """It binds nothing, but with this `help` takes it for a function."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        """It never changes, so copies of a model that holds it may share it."""
        return self

    def __reduce__(self) -> tuple[object, ...]:
        """One with no owner is from a notebook's cells."""
        if self._forward:
            return getattr, (self._forward, "backward")
        owner = self._owner
        recipe = owner._recipe if owner else recipes.of_cells(self.routine)
        return unpickle, (recipes.FORMAT, recipe, self._device, self.routine.name)

    def __repr__(self) -> str:
        heading = self.routine.node.span
        return f"<{heading.source.line(heading.line).strip()}>"

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        """A kernel returns the OUT arrays that were left out: None, one, or a tuple."""
        if "torch._dynamo" in sys.modules and _is_traced():
            from tilebasic.frameworks import dynamo

            return dynamo.call(self, args, keywords)
        call = self._caller.call
        return call((*args, *keywords.values(), NAMES, *keywords) if keywords else args)

    @property
    def backward(self) -> "JitFunction":
        """`f.backward(dy, *arguments)` is the language's BACKWARD."""
        if _is_traced():
            from tilebasic.frameworks import dynamo

            return cast(JitFunction, dynamo.backward_of(self))
        return self._backward

    @cached_property
    def _backward(self) -> "JitFunction":
        from tilebasic.host.backward.calls import backward_of

        function = JitFunction(self.routine.kept(backward_of), self._device, self._owner)
        function._forward, function._caller.differentiate = self, None
        return function

    @cached_property
    def _operation(self) -> "Operation":
        from tilebasic.autograd import Operation

        device, own = self._device, self._caller

        @cache
        def caller_of(routine: Routine) -> Callable[[Flat], Any]:
            caller = own if routine is self.routine else _direct_caller(routine, device)
            if routine is operation.part("pullback"):  # a backward pass may be traced by itself
                caller.trace = partial(self._trace, "pullback")
                caller.differentiate = partial(caller.trace, "torch")
            return lambda given: caller.call(given)  # which machine code replaces

        operation = Operation(self.routine, device, caller_of)
        return operation

    def _trace(self, part: "Part", framework: str, given: Flat) -> Any:
        return import_module(f"tilebasic.frameworks.{framework}").trace(self, part, given)

    def _differentiate(self, given: Flat) -> Any:
        return self._operation.apply(given)

    def _call_through(
        self, run: Runner, args: Sequence[object], keywords: Mapping[str, object]
    ) -> object:
        loan = Loan((*args, *keywords.values()), self._device, self.routine.name)
        return _interpret(self.routine, loan, keys_for(self.routine.node, keywords), run)


def _direct_caller(routine: Routine, device: DeviceName) -> DirectCaller:
    general, blame = partial(_interpret, routine), partial(_blamed, routine)
    return DirectCaller(routine, device, general, dry_run, blame)


def _is_traced() -> bool:
    """By `torch.compile`, which would go on to trace our compiler.

    The caller must hold the tensors, have no `try`, and call `disable` itself. Otherwise its frame
    is run untraced, this is False, and the tracing starts again further in.
    """
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def _blamed(routine: Routine, error: TileBasicError) -> TileBasicError:
    if is_in_library(routine.node.span):
        blame_caller(error, routine, None)
    return error


def _interpret(
    routine: Routine, loan: Loan, keys: Sequence[str], run: Runner = Interpreter.call_from_python
) -> Any:
    """`keys` name the last arguments."""
    count = len(loan.given) - len(keys)
    try:
        with loan.own_errors():
            values = _unboxed(loan.values, routine.node, keys)
            named = dict(zip(keys, values[count:], strict=True))
            interpreter = Interpreter(loan.launcher, handlers=handlers())
            return loan.finish(run(interpreter, routine, values[:count], named))
    except TileBasicError as error:
        raise _blamed(routine, error) from None


class NoSuchDefinition(TileBasicError, AttributeError):
    pass


class Definitions(ModuleType):
    """Each definition is an attribute, in any letter case.

    It is a module so that `torch.compile` takes an attribute without tracing how it is found.
    """

    def __init__(
        self,
        name: str,
        find: Callable[[str], Routine | None],
        keys: Callable[[], Iterable[str]],
        device: DeviceName,
        recipe: recipes.Recipe = None,
    ) -> None:
        """Only the standard library has no `recipe`."""
        super().__init__("tilebasic.definitions")
        self._name, self._find, self._keys, self._device = name, find, keys, device
        self._recipe = recipe

    def __repr__(self) -> str:
        return f"<{self._name}: {', '.join(dir(self))}>"

    def __copy__(self) -> Self:
        """Or `copy` would go by `__reduce__`, and read the source's imports again."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return unpickle, (recipes.FORMAT, self._recipe, self._device, None)

    def __dir__(self) -> list[str]:
        return [routine.name for key in self._keys() if (routine := self._find(key))]

    def __getattr__(self, name: str) -> JitFunction:
        if name.startswith("_"):
            raise AttributeError(name)
        routine = self._find(name.upper())
        if routine is None:
            close = map(self._find, get_close_matches(name.upper(), list(self._keys()), 1))
            hint = "".join(f"did you mean {routine.name}?" for routine in close if routine)
            raise NoSuchDefinition(f"{self._name} does not define {name}", hint=hint)
        function = vars(self)[name] = JitFunction(routine, self._device, self)
        return function

    def __call__(self, /, *args: Any, **inputs: Any) -> Any:
        """Run a one-kernel program on its INPUTs, by name, and return its OUTPUTs."""
        hint = f"call one of its definitions: {', '.join(dir(self)) or 'it has none'}"
        raise TileBasicError(f"{self._name} is not a one-kernel program", hint=hint)


class _OneKernelProgram(Definitions):
    _one: OneKernel
    _module: Module

    def __call__(self, /, *args: Any, **inputs: Any) -> Any:
        if args:
            raise TileBasicError("a one-kernel program takes its INPUTs by name, as in A=a")
        run = sys.modules["torch"].compiler.disable(self._run) if _is_traced() else self._run
        return run(inputs)

    def _run(self, inputs: Mapping[str, Any]) -> Any:
        loan = Loan(list(inputs.values()), self._device, self._name)
        keys = keys_for(self._one.kernel, inputs)
        with loan.own_errors():
            given = dict(zip(keys, _unboxed(loan.values, self._one.kernel, keys), strict=True))
            results = call_one_kernel(self._one, self._module, Interpreter(loan.launcher), given)
            return loan.finish(results[0] if len(results) == 1 else results or None)


class _Variables(dict[str, Any]):
    """Keys are spelt as in the program, and found in any letter case."""

    def _spelt(self, name: object) -> Any:
        return next((key for key in self if key.upper() == str(name).upper()), name)

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(self._spelt(name))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self._spelt(name))

    def get(self, name: str, default: Any = None, /) -> Any:
        return super().get(self._spelt(name), default)


def _definitions_of(program: ast.Program, device: DeviceName) -> Definitions:
    module, one = loading.load(program), as_one_kernel(program)
    check_spellings(module, program)
    for routine in (*module.routines.values(), *([Routine(one.kernel, module)] if one else [])):
        if isinstance(routine.node, ast.Kernel):
            loading.check_routine(routine, allow_effects=True)
    return _wrapped(recipes.Loaded(program, module, recipes.of_file(program, module)), device)


def _wrapped(loaded: recipes.Loaded, device: DeviceName) -> Definitions:
    module, name, recipe = loaded.module, loaded.program.source.name, loaded.recipe
    routines = {
        k: r for each in (*reversed(module.imports), module) for k, r in each.routines.items()
    }
    if (one := as_one_kernel(loaded.program)) is None:
        return Definitions(name, routines.get, routines.keys, device, recipe)
    callable_program = _OneKernelProgram(name, routines.get, routines.keys, device, recipe)
    callable_program._one, callable_program._module = one, module
    return callable_program


_wrapped_once = lru_cache(maxsize=32)(_wrapped)  # a pool's worker unpickles for every task


def unpickle(
    version: int, recipe: recipes.Recipe, device: DeviceName, name: str | None
) -> Definitions | JitFunction:
    """The one function that our pickles name, so it keeps its path and its parameters."""
    if loaded := recipes.load(version, recipe):
        definitions = _wrapped_once(loaded, device)
    else:
        definitions = std if device is None else _library_on(device)
    return definitions if name is None else getattr(definitions, name)


def __getattr__(name: str) -> object:
    """What the pickles of release 0.2.0 name in this module."""
    if name not in ("Function", "_from_text", "standard_library"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tilebasic.pickles.migration import reader

    return reader(name, unpickle)


def _checked(device: DeviceName) -> DeviceName:
    """A GPU that is asked for and missing is an error at once."""
    if device is None or isinstance(device, Device):
        return device
    name = check_device_name(device)
    if name in GPU_DEVICES:
        find_device(name)
    return name


def _path_text(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TileBasicError(f"a file's path is needed, not a Python {type(path).__name__}")
    text = os.fsdecode(path)
    if "\0" in text or ("\n" in text and not os.path.exists(text)):
        raise TileBasicError("this is not a file's path", hint="compile takes source text")
    return text


def _unboxed(values: Sequence[Any], callee: ast.Definition, keys: Sequence[str]) -> list[Any]:
    """An array with no axes is a scalar, unless it is given for a kernel's array.

    `keys` name the last values.
    """
    arrays = {at: p.name.key for at, p in enumerate(callee.parameters) if p.is_array}
    kept = [at in arrays for at in range(len(values) - len(keys))]
    kept += [key in arrays.values() for key in keys]
    return [
        value.numpy()[()] if isinstance(value, HostArray) and not (value.shape or keep) else value
        for value, keep in zip(values, kept, strict=True)
    ]


_library_on = partial(
    Definitions, "the standard library", loading.find_in_library, loading.library_files
)
std = _library_on(None)
