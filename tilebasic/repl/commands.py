"""The prompt's commands. Each takes the session and what follows its word."""

import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from tilebasic.atomic import write_file
from tilebasic.builtins.catalog import BUILTINS
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.expressions import suggestion
from tilebasic.host.loading import library_files
from tilebasic.host.program import open_launcher
from tilebasic.repl import display
from tilebasic.repl.listing import Listing
from tilebasic.repl.recovery import discard, last_abandoned, read_draft
from tilebasic.repl.state import PromptState
from tilebasic.repl.workspace import Workspace, moved
from tilebasic.runtime.devices import check_device_name
from tilebasic.semantics.formatting import plural
from tilebasic.syntax.headings import header_of
from tilebasic.syntax.outline import TextLine
from tilebasic.syntax.source import make_source, read_text
from tilebasic.values.core import Routine

if TYPE_CHECKING:
    from tilebasic.inspection.enter.stepper import Stepper

UNSAVED = "The program is not saved."
_NUMBER = r"([0-9]{1,18})"
_RANGE = re.compile(rf"{_NUMBER}?\s*(-|TO)?\s*{_NUMBER}?", re.IGNORECASE)
_NUMBERING = re.compile(rf"(?:{_NUMBER}(?:\s*(?:,|STEP)\s*{_NUMBER})?)?", re.IGNORECASE)
_HOW_TO_START = 'define a KERNEL, type a numbered line such as 10 PRINT "hello", or LOAD a file'

# The program


def _run(session: PromptState, rest: str) -> None:
    if rest.isdecimal() and not any(map(os.path.isfile, (rest, _with_ending(rest)))):
        raise _misused("RUN", "the name of a file, or nothing: it cannot start at a line")
    if rest and not _load_file(session, _file_name(rest, "RUN")):
        return
    if not session.workspace.listing.lines:
        raise TileBasicError("there is no program to run", hint=_HOW_TO_START)
    session.stepper = None
    session.workspace.run(session.interpreter)


def _list(session: PromptState, rest: str) -> None:
    listing = session.workspace.listing
    if not rest:
        text = listing.text.removesuffix("\n")
    elif (lines := _lines_named(listing, rest)) is not None:
        text = "\n".join(line.text for line in lines)
    else:
        text = _definition(session, rest, "LIST")
    if text:
        session.console.code(text)


def _edit(session: PromptState, rest: str) -> None:
    workspace, console = session.workspace, session.console
    if not rest:
        if (text := console.edit(workspace.listing.text)) is not None:
            _take(session, make_source(text, "the program").text)
    elif (lines := _lines_named(workspace.listing, rest)) is not None:
        console.offer("\n".join(line.text for line in lines))
    else:
        console.offer(_definition(session, rest, "EDIT"))


def _delete(session: PromptState, rest: str) -> None:
    workspace = session.workspace
    if not rest:
        raise _misused("DELETE", "a line number, a range such as 10-50, or a name")
    key = rest if rest.startswith('"') else rest.upper()
    if (lines := _lines_named(workspace.listing, rest)) is not None:
        workspace.listing.remove(lines)
    elif not workspace.listing.forget(key):
        if key not in workspace.names:
            hint = suggestion(key, workspace.names)
            raise TileBasicError(f"you have nothing called {rest}", hint=hint)
        workspace.module.forget(key)
    workspace.note_change(key)
    workspace.catch_up()


def _renumber(session: PromptState, rest: str) -> None:
    found = _NUMBERING.fullmatch(rest)
    if not found or int(found[2] or 10) == 0:
        raise _misused("RENUM", "a first number and a step above 0, as in RENUM 100, 10")
    session.workspace.listing.renumber(int(found[1] or 10), int(found[2] or 10))
    session.workspace.note_change()


def _new(session: PromptState, rest: str) -> None:
    _expect_nothing("NEW", rest)
    if _may_discard(session, "Forget it"):
        session.workspace.module.release()
        session.workspace, session.stepper = Workspace(), None


def _lines_named(listing: Listing, text: str) -> list[TextLine] | None:
    """Those that a number or a range names, or None if the text is neither."""
    found = _RANGE.fullmatch(text)
    if not found or not (found[1] or found[3]) or (found[3] and not found[2]):
        return None
    low = int(found[1] or 0)
    lines = listing.between(low, int(found[3] or sys.maxsize) if found[2] else low)
    if not lines:
        raise TileBasicError(f"there is no line {'in ' * bool(found[2])}{text}")
    return lines


def _definition(session: PromptState, name: str, command: str) -> str:
    """The source of one of the program's, or of one that it can call."""
    key, workspace = name.upper(), session.workspace
    if not name[0].isalpha():
        raise _misused(command, "a name, a line number or a range such as 10-50")
    if source := workspace.listing.source_of(key):
        return source
    workspace.catch_up()
    if isinstance(found := workspace.module(key), Routine):
        return display.with_helpers(found)
    hint = suggestion(key, [*workspace.module.routines, *library_files()])
    hint = f"{key} is built in: try HELP {key}" if key in BUILTINS else hint
    raise TileBasicError(f"there is no KERNEL, FUNCTION or SUB called {name}", hint=hint)


# Files


def _load(session: PromptState, rest: str) -> None:
    _load_file(session, _file_name(rest, "LOAD"), says_so=True)


def _load_file(session: PromptState, name: str, says_so: bool = False) -> bool:
    path = name if os.path.isfile(name) else _with_ending(name)
    text = _text_in(path)
    if not _may_discard(session, "Replace it"):
        return False
    workspace = session.workspace
    workspace.start_afresh(path, Listing(text).text)
    if says_so:
        print(f"Loaded {path}: {_size(workspace.saved_text)}.")
    _take(session, text)
    return True


def _take(session: PromptState, text: str) -> None:
    """A faulty program is taken too, so that it can be mended here."""
    workspace = session.workspace
    workspace.listing, session.stepper = Listing(text), None
    session.keep_draft()
    workspace.check(workspace.adopt())


def _save(session: PromptState, rest: str) -> None:
    from tilebasic.formats.array_files import FORMATS

    workspace = session.workspace
    if not workspace.listing.lines:
        raise TileBasicError("there is no program to save", hint=_HOW_TO_START)
    path = workspace.path if workspace.path and not rest else _with_ending(_file_name(rest, "SAVE"))
    if os.path.splitext(path)[1].lower() in FORMATS:
        hint = "SAVEARRAY writes an array, and SAVE the program"
        raise TileBasicError(f"{path} is the name of an array file", hint=hint)
    if _holds_other_work(path, workspace):
        trouble = f"{path} {'has changed on disk' if path == workspace.path else 'exists'}"
        is_routine = path != workspace.path and path.lower().endswith((".tbas", ".bas"))
        if not (session.console.can_ask or is_routine):
            raise TileBasicError(trouble, hint="delete it first, or SAVE under another name")
        if not session.console.confirm(f"{trouble}. Overwrite it"):
            return
    listing = moved(workspace.listing, workspace.home, os.path.dirname(path))
    write_file(path, listing.text)
    is_changed = listing.text != workspace.listing.text
    workspace.listing, workspace.path, workspace.saved_text = listing, path, listing.text
    workspace.note_change(*["IMPORT"] * is_changed)
    note = " Its IMPORTs were changed to suit its folder." * is_changed
    print(f"Saved {path}: {_size(listing.text)}.{note}")


def _holds_other_work(path: str, workspace: Workspace) -> bool:
    try:
        text = Listing(_text_in(path)).text if os.path.isfile(path) else ""
        return text not in ("", workspace.saved_text)
    except TileBasicError:
        return True


def _text_in(path: str) -> str:
    return make_source(read_text(path), path).text


def _recover(session: PromptState, rest: str) -> None:
    _expect_nothing("RECOVER", rest)
    if not (path := last_abandoned()):
        raise TileBasicError("no earlier session left unsaved work")
    work = read_draft(path)
    if not _may_discard(session, "Replace it"):
        return
    text = moved(Listing(work.program), work.home, "").text
    session.workspace.start_afresh(None, "")
    session.workspace.listing = Listing(text)
    if session.keep_draft(typing=work.typing):
        discard(path)
    print(f"Recovered {_size(text)}. LIST shows the program, and SAVE keeps it.")
    if work.typing:
        print("This was being typed:")
        session.console.offer(work.typing)
    _take(session, text)


def _file_name(rest: str, command: str) -> str:
    is_quoted = len(rest) > 1 and rest[0] == rest[-1] == '"'
    name = rest[1:-1].replace('""', '"') if is_quoted else rest
    if not os.path.basename(name).strip(".") or "\0" in name or (not is_quoted and '"' in name):
        raise _misused(command, f'the name of a file, as in {command} "mine.tbas"')
    return os.path.expanduser(name)


def _with_ending(name: str) -> str:
    return name if os.path.splitext(name)[1] else f"{name}.tbas"


def _size(text: str) -> str:
    return plural(text.count("\n"), "line", "lines")


def _may_discard(session: PromptState, action: str) -> bool:
    return not session.workspace.is_unsaved or session.console.confirm(f"{UNSAVED} {action}")


# The session


def _variables(session: PromptState, rest: str) -> None:
    _expect_nothing("VARS", rest)
    if session.stepper:
        print(" ".join(sorted(session.stepper.names)))
        return
    session.workspace.catch_up()
    module = session.workspace.module
    for line in display.variables(module, session.interpreter):
        print(line)
    for routine in module.routines.values():
        session.console.code(header_of(routine.node))


def _device(session: PromptState, rest: str) -> None:
    if rest:
        session.use(open_launcher(check_device_name(rest.strip('"'))))
    print(f"{session.device.name}: {session.device.description}")


def _learn(session: PromptState, rest: str) -> None:
    from tilebasic.course.tutor import Tutor

    session.tutor = session.tutor or Tutor()
    if edit := session.tutor.command(rest, session.workspace.listing.text):
        session.stepper = None
        session.console.offer(*edit)


def _help(session: PromptState, rest: str) -> None:
    from tilebasic.repl.help import show_help

    session.workspace.catch_up()
    show_help(rest.strip('"()'), session.workspace.module, session.console)


def _leave(session: PromptState, rest: str) -> None:
    _expect_nothing("BYE", rest)
    if _may_discard(session, "Leave"):
        session.leave()


# Inside a block


def _step(session: PromptState, rest: str) -> None:
    if not re.fullmatch(r"([1-9][0-9]{0,17})?", rest):
        raise _misused("STEP", "a number of lines, as in STEP 3")
    _paused(session, "STEP").step(int(rest or 1))


def _continue(session: PromptState, rest: str) -> None:
    if not (found := re.fullmatch(rf"(?:(?:TO\s*)?{_NUMBER})?", rest, re.IGNORECASE)):
        raise _misused("CONT", "nothing, or a line to pause at, as in CONT TO 5")
    stepper = _paused(session, "CONT")
    stepper.run_to(int(found[1])) if rest else stepper.finish()
    if stepper.line is None:
        session.stepper = None


def _abandon(session: PromptState, rest: str) -> None:
    _expect_nothing("LEAVE", rest)
    _paused(session, "LEAVE")
    session.stepper = None


def _paused(session: PromptState, command: str) -> "Stepper":
    if not session.stepper:
        hint = "ENTER K(arguments) pauses in one"
        hint += ", and BYE ends the session" * (command == "LEAVE")
        raise TileBasicError(f"{command} needs a paused block", hint=hint)
    return session.stepper


def _expect_nothing(command: str, rest: str) -> None:
    if rest:
        raise _misused(command, "nothing after it")


def _misused(command: str, wanted: str) -> TileBasicError:
    return TileBasicError(f"{command} takes {wanted}", hint=f"see HELP {command}")


COMMANDS: dict[str, Callable[[PromptState, str], None]] = {
    "RUN": _run,
    "LIST": _list,
    "NEW": _new,
    "LOAD": _load,
    "SAVE": _save,
    "EDIT": _edit,
    "RENUM": _renumber,
    "DELETE": _delete,
    "RECOVER": _recover,
    "VARS": _variables,
    "DEVICE": _device,
    "HELP": _help,
    "LEARN": _learn,
    "STEP": _step,
    "CONT": _continue,
    "LEAVE": _abandon,
    **dict.fromkeys(("BYE", "QUIT", "EXIT"), _leave),
}
