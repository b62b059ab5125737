"""Every error in a file that can be found without running it."""

from collections.abc import Iterator

from tilebasic.check.definition import definition_errors
from tilebasic.editors.project import Project
from tilebasic.errors import ConstantHasEffects, TileBasicError
from tilebasic.host.dialect import as_one_kernel
from tilebasic.host.program import as_sub
from tilebasic.host.spelling import check_spellings
from tilebasic.runtime.stack import deep_stack
from tilebasic.syntax import ast
from tilebasic.syntax.recovery import MOST_ERRORS
from tilebasic.values.core import Routine


def find_errors(project: Project) -> Iterator[list[TileBasicError]]:
    """In batches, the syntax first, so that a server can attend to other things between them."""
    parsed = project.main.parsed
    yield [*parsed.errors, *(_in_main(error, project) for error in project.import_errors)]
    room = MOST_ERRORS - len(parsed.errors)
    for batch in _batches(project) if room > 0 else ():
        placed = (_in_main(error, project) for error in batch if _is_certain(error, project))
        errors = list({error.span: error for error in list(placed)[::-1]}.values())[::-1]
        yield errors[:room]
        if (room := room - len(errors)) <= 0:
            return


def _batches(project: Project) -> Iterator[list[TileBasicError]]:
    program, module = project.main.program, project.module
    nodes = [node for node in program.block if isinstance(node, ast.Definition)]
    nodes = [node for node in nodes if node.span.line not in project.main.parsed.broken]
    try:
        one = as_one_kernel(program)
        nodes += [one.kernel] if one else [as_sub(program.body)] if program.body else []
    except TileBasicError as error:
        yield [] if project.main.parsed.errors else [error]
    for node in nodes:
        yield _errors_of(Routine(node, module))
    if _misspelt(project, program):  # it stops at the first, so each scope is tried on its own
        for block in (*((node,) for node in program.definitions.values()), program.body):
            yield _misspelt(project, ast.Program(program.source, block))


def _errors_of(routine: Routine) -> list[TileBasicError]:
    errors: list[TileBasicError] = []
    try:
        with deep_stack():
            for error in definition_errors(routine):
                errors.append(error)
                if len(errors) == MOST_ERRORS:
                    break
    except TileBasicError as error:
        errors.append(error)
    return [error.at(routine.node.name.span) for error in errors]


def _misspelt(project: Project, program: ast.Program) -> list[TileBasicError]:
    try:
        check_spellings(project.module, program)
    except TileBasicError as error:
        return [error]
    return []


def _is_certain(error: TileBasicError, project: Project) -> bool:
    """Not if it may be only the result of a syntax error, or of a constant with no value yet."""
    spans = [span for span in (error.span, *(span for _, span in error.notes)) if span]
    return not isinstance(error, ConstantHasEffects) and not any(
        span.source is file.program.source and span.line in file.parsed.broken
        for file in project.files
        for span in spans
    )


def _in_main(error: TileBasicError, project: Project) -> TileBasicError:
    """An error inside an imported definition is shown at the call that led there."""
    source = project.main.program.source
    if error.span is None or error.span.source is source:
        return error
    call = next((span for _, span in error.notes if span.source is source), None)
    imports = (node.span for node in project.main.program.body if isinstance(node, ast.Import))
    notes = (("it is here", error.span),)
    return TileBasicError(error.message, call or next(imports, None), error.hint, notes)
