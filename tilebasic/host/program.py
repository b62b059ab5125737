"""Runs or checks a whole program."""

from collections.abc import Mapping
from typing import Any

from tilebasic.builtins.host import DICE
from tilebasic.devices import GPU_DEVICES
from tilebasic.errors import TileBasicError
from tilebasic.host.dialect import OneKernel, as_one_kernel, name_of
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.loading import check_routine, load
from tilebasic.host.module import Module, derived
from tilebasic.host.ports import Ports, port_key
from tilebasic.host.spelling import check_spellings
from tilebasic.runtime.devices import find_device, why_no_compiler
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.stack import deep_stack
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine, describe


def open_launcher(device: str | None) -> Launcher:
    """A device that was asked for and is missing is an error now, whether or not a kernel runs."""
    may_be_missing = device in GPU_DEVICES or (device and why_no_compiler())
    return Launcher(find_device(device) if may_be_missing else device)


def port_names(program: ast.Program) -> tuple[dict[str, str], dict[str, str]]:
    """The names in INPUT and in OUTPUT statements, by `port_key`."""
    module = load(program)
    routines = [r.node for m in (module, *module.imports) for r in m.routines.values()]
    inputs: list[ast.Name] = []
    outputs: list[ast.Name] = []
    for node in ast.statements((*program.body, *routines)):
        if isinstance(node, ast.Input):
            inputs += map(name_of, node.targets)
        elif isinstance(node, ast.Output):
            outputs += node.names
    return {port_key(n.key): n.text for n in inputs}, {port_key(n.key): n.text for n in outputs}


def run_program(
    program: ast.Program, interpreter: Interpreter, module: Module | None = None
) -> dict[str, Any]:
    """Returns its variables, by their keys. `module` is the program loaded, if it has been."""
    module = module or load(program)
    check_spellings(module, program)
    for routine in module.routines.values():
        if isinstance(routine.node, ast.Kernel):
            check_routine(routine)
    DICE.seed(0)
    with interpreter.ports.open():
        try:
            if one := as_one_kernel(program):
                _run_one_kernel(one, module, interpreter)
            else:
                interpreter.run(program.body, module.frame)
        except TileBasicError:
            interpreter.launcher.synchronize()  # a kernel's error came first
            raise
        interpreter.launcher.synchronize()
    return module.frame.variables


def check_program(program: ast.Program) -> list[TileBasicError]:
    """The first error in each definition and in the rest of the program. Nothing runs."""
    module = load(program)
    one = as_one_kernel(program)
    main = [one.kernel] if one else [as_sub(program.body)] if program.body else []
    errors = []
    try:
        check_spellings(module, program)
    except TileBasicError as error:
        errors.append(error)
    for routine in (*module.routines.values(), *(Routine(node, module) for node in main)):
        try:
            check_routine(routine)
        except TileBasicError as error:
            errors.append(error)
    return errors


def as_sub(body: ast.Block) -> ast.Function:
    span = body[0].span
    return ast.Function(span, ast.Name(span, "the program", ""), (), None, body, is_sub=True)


def call_one_kernel(
    one: OneKernel, module: Module, interpreter: Interpreter, inputs: Mapping[str, Any]
) -> tuple[HostArray, ...]:
    """The OUTPUT arrays, for INPUT values by their keys. One that is both is changed in place."""
    keywords = {key: value for key, value in inputs.items() if key not in one.sizes}
    for name in map(name_of, one.inputs):
        if name.key in one.sizes and name.key in inputs:
            _check_size(name, inputs, *one.sizes[name.key])
    try:
        with deep_stack():
            routine = derived(Routine(one.kernel, module), _first_made)
            made = iter(interpreter.launcher.call(routine, [], keywords))
    except TileBasicError as error:
        raise error.at(one.inputs[0].span if one.inputs else one.kernel.span) from None
    return tuple(inputs[name.key] if name.key in inputs else next(made) for name in one.outputs)


def _first_made(routine: Routine) -> Routine:
    """Compiled code is kept on the object, so every call must have the same one."""
    return routine


def _check_size(name: ast.Name, inputs: Mapping[str, Any], array: str, axis: int) -> None:
    size, shape = inputs[name.key], getattr(inputs.get(array), "shape", ())
    if axis < len(shape) and shape[axis] != size:
        actual = f"axis {axis} of {array} has {shape[axis]} elements"
        given = describe(size) if isinstance(size, HostArray) else size
        raise TileBasicError(f"{name.text} is given as {given}, but {actual}", name.span)


def _run_one_kernel(one: OneKernel, module: Module, interpreter: Interpreter) -> None:
    check_routine(Routine(one.kernel, module))
    variables, io = module.frame.variables, interpreter.io
    needed = [t for t in one.inputs if _is_needed(name_of(t).key, one, interpreter.ports)]
    values = io.input_values(None, needed)
    inputs = {name_of(target).key: value for target, value in zip(needed, values, strict=True)}
    results = call_one_kernel(one, module, interpreter, inputs)
    interpreter.launcher.synchronize()
    variables |= inputs
    for name, result in zip(one.outputs, results, strict=True):
        variables[name.key] = result
        io.output(name, result)


def _is_needed(key: str, one: OneKernel, ports: Ports) -> bool:
    return key not in one.sizes or ports.is_given(key)
