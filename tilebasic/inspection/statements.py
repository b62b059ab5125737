"""Handlers for DEBUG, ENTER, TRACE, EXPLAIN, TIME, TUNE, SHOW, PLOT and EXPORT."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from tilebasic.errors import TileBasicError
from tilebasic.host.interpreter import Handlers, Interpreter
from tilebasic.render.streams import shows_html
from tilebasic.runtime.launcher import Made
from tilebasic.syntax import ast

if TYPE_CHECKING:
    from tilebasic.inspection.enter.stepper import Stepper


def handlers(
    on_enter: Callable[["Stepper"], None] | None = None, arch: str | None = None
) -> Handlers:
    """`on_enter` takes over a paused block. Without it, only HTML can show the block's steps.

    `arch` is what EXPORT compiles for, if not the device in use.
    """
    tools = dict.fromkeys(("DEBUG", "TRACE", "EXPLAIN", "TUNE"), _report) | {"TIME": _time}
    tools |= {"EXPORT": partial(_export, arch)}
    return {**tools, "ENTER": partial(_enter, on_enter), "SHOW": _show, "PLOT": _plot}


def _time(interpreter: Interpreter, node: ast.Inspect) -> None:
    from tilebasic.inspection.figures import figures_of_host
    from tilebasic.inspection.launches import NoLaunch, may_launch
    from tilebasic.inspection.timing.host import HostTiming, time_expression

    if node.over or may_launch(interpreter, node.call):
        try:
            _report(interpreter, node)
            return
        except NoLaunch as call:
            timing = HostTiming(node.call, call.seconds, 1)
    else:
        timing = time_expression(interpreter, node.call)
    if not node.figures:
        timing.show()
    for target, value in zip(node.targets, figures_of_host(timing.seconds, node), strict=True):
        interpreter.assign(target, value)


def _report(interpreter: Interpreter, node: ast.Inspect) -> None:
    from tilebasic.inspection import reports
    from tilebasic.inspection.launches import Launches
    from tilebasic.inspection.show.values import picture_file
    from tilebasic.render.document import Document, Drawable

    path = picture_file(node.path, node.path and interpreter.evaluate(node.path))
    launches = Launches.of_statement(interpreter, node)
    match node.word:
        case _ if node.figures:
            from tilebasic.inspection.figures import figures_of

            for target, value in zip(node.targets, figures_of(launches, node), strict=True):
                interpreter.assign(target, value)
        case "DEBUG":
            reports.debug(launches, Drawable.show)
        case "TIME":
            reports.time(launches, Drawable.show)
        case "TUNE":
            reports.tune(launches, Drawable.show)
        case "TRACE" if path:
            reports.trace(launches).save(path)
        case "TRACE":
            reports.trace(launches).show()
        case "SHOW":
            from tilebasic.inspection.show.warps import require_threads, warps_of

            traces = require_threads(reports.trace(launches, writes=False).launches)
            picture = Document("", [warps_of(each, node.stage == "BANKS") for each in traces])
            picture.save(path) if path else picture.show()
        case "EXPLAIN":
            explained = reports.explain(
                launches, Drawable.show, "GPU" if path else node.stage
            ).launches
            if path:
                Document("", [each.layouts for each in explained]).save(path)


def _export(arch: str | None, interpreter: Interpreter, node: ast.Inspect) -> None:
    from tilebasic.builtins.host import file_name
    from tilebasic.inspection.launches import Launches

    assert node.path
    launches = Launches.of_statement(interpreter, node)
    launches.export(file_name(interpreter.evaluate(node.path)), arch)


class _Entered(Exception):
    """The first launch has been reached."""


def _enter(
    on_enter: Callable[["Stepper"], None] | None, interpreter: Interpreter, node: ast.Inspect
) -> None:
    if on_enter is None and not shows_html():
        hint = "start tilebasic with no file, and type it there; PRINT works in any kernel"
        raise TileBasicError("ENTER works only at the prompt, or in a notebook", hint=hint)
    from tilebasic.inspection.enter.stepper import Stepper
    from tilebasic.inspection.enter.walkthrough import walk_through
    from tilebasic.inspection.launches import Launches, SeenLaunch

    at = tuple(interpreter.builder.integer(interpreter.evaluate(e), "AT") for e in node.at)
    line = interpreter.builder.integer(interpreter.evaluate(node.line), "TO") if node.line else None

    assert isinstance(node.call, ast.Call)
    if interpreter.callee(node.call.callee) is interpreter.builtins["BACKWARD"]:
        hint = "EXPLAIN IR BACKWARD(…) prints it, and TRACE draws what it touches"
        raise TileBasicError("a derived kernel has no lines to step through", hint=hint)

    def look(launch: SeenLaunch) -> Made:
        if on_enter is None:
            walk_through(launch.call, at, line).show()
            raise _Entered
        stepper = Stepper(launch.call, at)
        if line is not None:
            stepper.check_line(line)
        on_enter(stepper)
        if line is not None and stepper.line != line:
            stepper.run_to(line)
        raise _Entered

    with contextlib.suppress(_Entered):
        Launches.of_statement(interpreter, node).each(look, on_copies=True)


def _show(interpreter: Interpreter, node: ast.Show | ast.Inspect) -> None:
    from tilebasic.inspection.show.values import masked, show

    if isinstance(node, ast.Inspect):
        _report(interpreter, node)
        return
    value = masked(interpreter.builder, interpreter.evaluate(node.value))
    show(value, node, node.path and interpreter.evaluate(node.path))


def _plot(interpreter: Interpreter, node: ast.Plot) -> None:
    from tilebasic.inspection.plot import plot
    from tilebasic.inspection.show.values import picture_file

    if path := picture_file(node.path, node.path and interpreter.evaluate(node.path)):
        plot(interpreter, node).save(path)
    else:
        plot(interpreter, node).show()
