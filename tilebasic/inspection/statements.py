"""The statements that look inside, for the interpreter. Each loads what it needs when it runs."""

import contextlib
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import TYPE_CHECKING

from tilebasic.errors import TileBasicError
from tilebasic.host.interpreter import Handlers, Interpreter
from tilebasic.inspection.calls import format_grid
from tilebasic.inspection.launches import Launch, Launches, Made, skip
from tilebasic.inspection.output import draw, picture_file, progress_bar, tell
from tilebasic.inspection.units import format_seconds
from tilebasic.operations.subscripts import plural
from tilebasic.syntax import ast

if TYPE_CHECKING:
    from tilebasic.inspection.enter.stepper import Stepper


def handlers(on_enter: Callable[["Stepper"], None] | None = None) -> Handlers:
    """`on_enter` takes over a paused block. Without it there is no prompt to pause at."""
    return {
        "DEBUG": _debug,
        "ENTER": partial(_enter, on_enter),
        "TRACE": _trace,
        "EXPLAIN": _explain,
        "TIME": _time,
        "TUNE": _tune,
        "SHOW": _show,
    }


def _path(interpreter: Interpreter, node: ast.Inspect) -> str | None:
    return picture_file(node.path, node.path and interpreter.evaluate(node.path))


def _debug(interpreter: Interpreter, node: ast.Inspect) -> None:
    from tilebasic.inspection.debug.report import debug
    from tilebasic.inspection.forecast import Forecast

    launches, seen = Launches.of_statement(interpreter, node), set[Hashable]()

    def look(launch: Launch) -> Made:
        report = debug(launch.call, extra=[Forecast()])
        findings = [f for f in report.warnings if not (launch.is_repeat and f.key in seen)]
        for finding in findings:
            seen.add(finding.key)
            tell(str(finding))
        report.require_finished()
        if findings or not launch.is_repeat:
            verdict = plural(len(findings), "finding") if findings else "no findings"
            print(f"{launch.call.routine.name}, {format_grid(report.launch.grid)}: {verdict}.")
        return report.made

    launches.each(look)
    if launches.repeats:
        print(f"All {launches.count:,} launches were checked, and each finding is shown once.")


class _Entered(Exception):
    """The first launch has been reached."""


def _enter(
    on_enter: Callable[["Stepper"], None] | None, interpreter: Interpreter, node: ast.Inspect
) -> None:
    if on_enter is None:
        hint = "start tilebasic with no file, and type it there; PRINT works in any kernel"
        raise TileBasicError("ENTER works only at the prompt", hint=hint)
    from tilebasic.inspection.enter.stepper import Stepper

    at = tuple(interpreter.builder.integer(interpreter.evaluate(e), "AT") for e in node.at)

    def look(launch: Launch) -> Made:
        on_enter(Stepper(launch.call, at))
        raise _Entered

    with contextlib.suppress(_Entered):
        Launches.of_statement(interpreter, node).each(look, on_copies=True)


def _trace(interpreter: Interpreter, node: ast.Inspect) -> None:
    from tilebasic.inspection.pictures import Picture
    from tilebasic.inspection.trace.report import picture_of_traffic, trace

    path, pictures = _path(interpreter, node), []
    launches = Launches.of_statement(interpreter, node)

    def look(launch: Launch) -> Made:
        if launch.is_repeat:
            return launches.pass_on(launch)
        traffic = trace(launch.call)
        pictures.append(picture_of_traffic(traffic))
        return traffic.launch.made

    launches.each(look)
    if launches.repeats:
        pictures.append(Picture(launches.repeats, []))
    if path is None:
        draw(Picture.joined(pictures))
    else:
        Picture.joined(pictures).save(path)


def _explain(interpreter: Interpreter, node: ast.Inspect) -> None:
    from tilebasic.inspection.explain.compiling import for_gpu, needs_results
    from tilebasic.inspection.explain.listing import print_listing
    from tilebasic.inspection.explain.report import explain
    from tilebasic.inspection.pictures import Picture

    path, pictures = _path(interpreter, node), []
    launches = Launches.of_statement(interpreter, node)
    must_run = cache(needs_results)

    def look(launch: Launch) -> Made:
        if not launch.is_repeat:
            gpu_call = for_gpu(launch.call, interpreter.launcher.place.device)
            if launches.count > 1:
                print()
            if node.stage:
                print_listing(gpu_call, node.stage)
            else:
                explanation = explain(gpu_call)
                pictures.append(explanation.picture)
                draw(explanation)
        if not launch.caller:
            return ()
        return launches.attempt(launch, tell) if must_run(launch.caller) else skip(launch)

    launches.each(look, on_copies=True)
    if launches.repeats:
        tell("", launches.repeats)
    if path is not None:
        Picture.joined(pictures).save(path)


def _time(interpreter: Interpreter, node: ast.Inspect) -> None:
    from tilebasic.inspection.timing.measuring import describe_measurement, measure, time_once

    launches, place, total = (
        Launches.of_statement(interpreter, node),
        interpreter.launcher.place,
        0.0,
    )

    def look(launch: Launch) -> Made:
        nonlocal total
        if launch.is_repeat:
            total += time_once(launch.call, place)
        else:
            measurement = measure(launch.call, place)
            total += measurement.timing.seconds
            tell(*describe_measurement(measurement, place.device))
        return launches.pass_on(launch)

    launches.each(look, on_copies=True)
    if launches.repeats:
        tell(launches.repeats)
    if launches.count > 1:
        print(f"All {launches.count:,} launches: {format_seconds(total)}")


def _tune(interpreter: Interpreter, node: ast.Inspect) -> None:
    from tilebasic.inspection.timing.tuning import describe_tuning, tune

    launches, place = Launches.of_statement(interpreter, node), interpreter.launcher.place

    def look(launch: Launch) -> Made:
        if not launch.is_repeat:
            with progress_bar(f"Tuning {launch.call.routine.name}") as tracked:
                result = tune(launch.call, place, tracked)
            tell(*describe_tuning(result))
        return launches.pass_on(launch)

    launches.each(look, on_copies=True)


def _show(interpreter: Interpreter, node: ast.Show) -> None:
    from tilebasic.inspection.show.values import show

    show(interpreter.evaluate(node.value), node, node.path and interpreter.evaluate(node.path))
