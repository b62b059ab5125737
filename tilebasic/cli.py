"""The `tilebasic` command."""

import _thread
import argparse
import atexit
import codecs
import gc
import io
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from tilebasic import __version__
from tilebasic.devices import DEVICE_NAMES
from tilebasic.errors import TileBasicError

if TYPE_CHECKING:
    from tilebasic.syntax import ast

_USAGE = """\
tilebasic [--device D]         the prompt; piped input runs line by line
       tilebasic [run] FILE [options]  run a program
       tilebasic doctor                try each device, and say why a GPU is not usable
       tilebasic check FILE...         report errors; nothing runs
       tilebasic format [--check] FILE...  lay programs out in one style
       tilebasic lsp                   the language server, for an editor to start
       tilebasic learn [--course DIR]  the lessons, at the prompt
       tilebasic learn list | export DIR | check LESSON FILE | watch [DIR | FILE]
       tilebasic learn show LESSON | hint LESSON | solution LESSON | verify [LESSON]
       tilebasic learn publish DIR | mark DIR [--seed N] [--csv FILE] [--feedback DIR]"""
_LEARN = {
    "list": [""],
    "export": ["DIR"],
    "check": ["LESSON FILE"],
    "show": ["LESSON"],
    "hint": ["LESSON"],
    "solution": ["LESSON"],
    "verify": ["", "LESSON"],
    "watch": ["", "DIR", "FILE", "LESSON FILE"],
    "publish": ["DIR"],
    "mark": ["DIR"],
}
_MARKING = ("seed", "csv", "feedback")
_DEFAULT_ARCH = "sm_90a"
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    _prepare_streams()
    try:
        with _keeping_interrupts():
            status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except SystemExit as leaving:  # from argparse
        return int(leaving.code or 0)
    except BrokenPipeError:
        _discard_output()
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        _complain("\ninterrupted")
        return _INTERRUPTED
    except Exception as error:
        _complain(str(TileBasicError.of(error)))
        return 1


def _prepare_streams() -> None:
    """A closed stream is an empty one, and a character that one cannot carry is replaced."""
    codecs.register_error("tilebasic", _replace_and_warn)
    for name, errors in (("stdin", "tilebasic"), ("stdout", "replace"), ("stderr", "replace")):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, open(os.devnull, "r+", encoding="utf-8"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper) and stream.errors != errors:
            stream.reconfigure(errors=errors)


@cache
def _warn_of_input(encoding: str) -> None:
    _complain(f"warning: the input is not {encoding.upper()} text, so some of it is replaced")


def _replace_and_warn(error: UnicodeError) -> tuple[str | bytes, int]:
    _warn_of_input(sys.stdin.encoding)
    return codecs.replace_errors(error)


@contextmanager
def _keeping_interrupts() -> Iterator[None]:
    """Python drops a Ctrl-C that lands in a finalizer, with a traceback. This sends it again."""

    def resend(ignored: "sys.UnraisableHookArgs") -> None:
        if ignored.exc_type is KeyboardInterrupt:  # later, or it would land in this hook
            threading.Timer(0.02, _thread.interrupt_main).start()
        else:
            usual(ignored)

    usual, sys.unraisablehook = sys.unraisablehook, resend
    try:
        yield
    finally:
        sys.unraisablehook = usual


@contextmanager
def _starting() -> Iterator[None]:
    """Modules and a syntax tree last to the end, so the collector need never search them."""
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
            atexit.register(gc.freeze)  # nor those imported later, in a last search
        gc.enable()


def _complain(text: str) -> None:
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    print(text, file=sys.stderr)


def _discard_output() -> None:
    """Python would otherwise try again, noisily, as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"'{text}' must be a name, then =, then a value or a file")
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tilebasic",
        _USAGE,
        "A small BASIC for tile programming, compiled for NVIDIA GPUs and for CPUs.",
        "Exit status: 0; 1 for an error or a --debug finding; 2 for a wrong command line.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    pairs: dict[str, Any] = {"action": "append", "default": [], "type": _pair}
    add("words", nargs="*", help=argparse.SUPPRESS)
    add("--device", choices=DEVICE_NAMES, help="default: gpu if there is one, or cpu")
    add("--debug", action="store_true", help="check every launch for races and other faults")
    add("--input", metavar="NAME=VALUE", help="answer an INPUT; for an array, a file", **pairs)
    add("--output", metavar="NAME=FILE", help="write an OUTPUT to an array file", **pairs)
    add("--dump", metavar="DIR", help="write each launched kernel at each stage of compiling")
    add("--arch", help=f"what EXPORT compiles for, and --dump (whose default is {_DEFAULT_ARCH})")
    add("--course", metavar="DIR", help="with learn: a teacher's own folder of lessons")
    add("--check", action="store_true", help="with format: only list the files that would change")
    add("--seed", metavar="N", type=int, help="with learn mark: chooses the data; default: 0")
    add("--csv", metavar="FILE", help="with learn mark: for the marks; default: marks.csv")
    add("--feedback", metavar="DIR", help="with learn mark: for the pages; default: beside the CSV")
    add("--version", action="version", version=f"tilebasic {__version__}")
    return parser


def _dispatch(arguments: Sequence[str] | None) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    words = options.words
    if options.course is not None and words[:1] != ["learn"]:
        parser.error("--course is only for learn")
    for option in _MARKING:
        if getattr(options, option) is not None and words[:2] != ["learn", "mark"]:
            parser.error(f"--{option} is only for learn mark")
    if options.check and words[:1] != ["format"]:
        parser.error("--check is only for format")
    if words == ["lsp"]:
        from tilebasic.editors.server import serve

        serve(__version__)
        return 0
    if words == ["doctor"]:
        from tilebasic.doctor import examine

        return examine(__version__)
    is_named = words[:1] in (["run"], ["check"], ["format"], ["learn"])
    command = words.pop(0) if is_named else "run" if words else ""
    if command in ("run", "check", "format") and not words:
        parser.error(f"{command} needs a FILE")
    for option in ("debug", "input", "output", "dump", "arch"):
        if command != "run" and getattr(options, option):
            parser.error(f"--{option} is only for running a FILE")
    if command == "check":
        return _check(words)
    if command == "format":
        from tilebasic.editors.formatting import format_files

        return format_files(words, options.check, _complain)
    if command == "learn":
        return _learn(words, options, parser)
    if len(words) > 1:
        advice = f"write --input {words[1]}" if "=" in words[1] else _advice_on(words[0])
        message = f"one FILE runs at a time, but got {' and '.join(words)}"
        parser.error(f"{message}: {advice}" if advice else message)
    return _run(words[0], options, parser) if command else _prompt(options.device)


def _advice_on(word: str) -> str:
    """For a word that was taken for a file's name, if there is no such file."""
    from difflib import get_close_matches

    if os.path.exists(word):
        return ""
    files = [name for name in (f"{word}.tbas", f"{word}.bas") if os.path.exists(name)]
    commands = ("run", "check", "format", "lsp", "learn", "doctor", "--help", "--version")
    close = files or get_close_matches(word, [other for other in commands if other != word], 1, 0.7)
    return f"did you mean {close[0]}?" if close else ""


def _check(paths: list[str]) -> int:
    from tilebasic.host.program import check_program
    from tilebasic.syntax.parser import parse_file

    status = 0
    for path in paths:
        try:
            errors = check_program(parse_file(path))
        except TileBasicError as error:
            errors = [error]
        for text in dict.fromkeys(map(str, errors)):
            _complain(text)
            status = 1
    return status


def _prompt(device: str | None, course: str | None = None, first: str = "") -> int:
    with _starting():
        from tilebasic.repl.conversation import converse
        from tilebasic.repl.session import Session

    session = Session(device)
    if course is not None:
        from tilebasic.course.tutor import Tutor

        session.tutor = Tutor(course)
    return converse(session, first)


def _learn(words: list[str], options: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    if not words:
        return _prompt(options.device, options.course, first="LEARN")
    word, *rest = words
    if word not in _LEARN:
        return _learn_at(words, options, parser)
    if len(rest) not in (len(form.split()) for form in _LEARN[word]):
        parser.error(f"learn {word} takes {' or '.join(x or 'nothing' for x in _LEARN[word])}")
    if word == "mark" and "numpy" not in sys.modules:  # BLAS's threads would use up a job's memory
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with _starting():
        from tilebasic.course.commands import COMMANDS
        from tilebasic.course.folder import NoSuchLesson
        from tilebasic.course.tutor import Tutor

    named = {name: value for name in _MARKING if (value := getattr(options, name)) is not None}
    try:
        return COMMANDS[word](Tutor(options.course), *rest, **named)
    except NoSuchLesson as error:
        _complain(str(error))
        return 2


def _learn_at(
    words: list[str], options: argparse.Namespace, parser: argparse.ArgumentParser
) -> int:
    from tilebasic.course.folder import Course, NoSuchLesson

    usage = f"learn takes {', '.join(_LEARN)}, a lesson or nothing, but got {' '.join(words)}"
    try:
        lesson = Course(options.course).find(" ".join(words))
    except NoSuchLesson as error:
        parser.error(f"{usage}; {error.hint}")
    return _prompt(options.device, options.course, first=f"LEARN {lesson.number}")


def _run(path: str, options: argparse.Namespace, parser: argparse.ArgumentParser) -> int:
    with _starting():
        from tilebasic.host.interpreter import Interpreter
        from tilebasic.host.ports import Ports
        from tilebasic.host.program import open_launcher, run_program
        from tilebasic.inspection.statements import handlers
        from tilebasic.syntax.parser import parse_file

        dump = _dumper(options, parser)
        try:
            program = parse_file(path)
        except TileBasicError as error:
            error.hint = _advice_on(path) or error.hint
            raise
    _check_ports(program, options, parser)
    if options.arch and not dump:
        from tilebasic.syntax import ast

        if not any(
            isinstance(x, ast.Inspect) and x.word == "EXPORT" for x in ast.walk(*program.body)
        ):
            parser.error("--arch needs --dump, or a program with an EXPORT")
    launcher = open_launcher(options.device)
    if dump:
        from tilebasic.inspection.calls import KernelCall

        def observe(*call: Any) -> None:
            device = launcher.place.device
            dump(KernelCall.of(*call).kernel_on(device), device.name)

        launcher.observers.append(observe)
    debugger = None
    if options.debug:
        from tilebasic.inspection.debug.report import Debugger

        launcher.observers.append(debugger := Debugger(lambda finding: _complain(str(finding))))
    ports = Ports(options.input, dict(options.output), "give it with --input {name}={value}")
    run_program(program, Interpreter(launcher, ports, handlers(arch=options.arch)))
    return 1 if debugger and debugger.findings else 0


def _dumper(options: argparse.Namespace, parser: argparse.ArgumentParser) -> Any:
    if options.dump is None:
        return None
    from tilebasic.devices.cuda.target import TARGETS
    from tilebasic.host.dump import Dumper

    arch = options.arch or _DEFAULT_ARCH
    if arch not in TARGETS:
        parser.error(f"--arch must be one of {', '.join(TARGETS)}")
    return Dumper(options.dump, TARGETS[arch])


def _check_ports(
    program: "ast.Program", options: argparse.Namespace, parser: argparse.ArgumentParser
) -> None:
    """A misspelt name is refused before the program starts, rather than ignored."""
    from tilebasic.host.ports import port_key
    from tilebasic.host.program import port_names

    if not options.input and not options.output:
        return
    for word, known in zip(("input", "output"), port_names(program), strict=True):
        for name, _ in getattr(options, word):
            if port_key(name) not in known:
                others = f"; it has {', '.join(known.values())}" if known else ""
                parser.error(f"{program.source.name} has no {word.upper()} {name}{others}")
    places = set()
    for name, path in options.output:
        from tilebasic.formats.array_files import format_of

        try:
            is_archive = format_of(path).archive is not None
        except TileBasicError as error:
            parser.error(f"{error.message}: {error.hint}")
        places.add((os.path.realpath(path), port_key(name) if is_archive else ""))
    if min(len({port_key(name) for name, _ in options.output}), len(places)) < len(options.output):
        parser.error(
            "each --output needs a name of its own, and only .npz and .safetensors files are shared"
        )
