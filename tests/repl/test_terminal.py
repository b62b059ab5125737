"""The prompt in a pseudo-terminal."""

import os
import re
import select
import shlex
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tilebasic.errors import TileBasicError
from tilebasic.repl.outside_editor import edited

fcntl, termios = pytest.importorskip("fcntl"), pytest.importorskip("termios")

ROOT = Path(__file__).parents[2]
READY = "\x1b[?2004h"  # the editor turns bracketed paste on when it has the terminal
WHERE_IS_THE_CURSOR = b"\x1b[6n"
UP, END, DELETE, CTRL_C, CTRL_D, ESC_ENTER = "\x1b[A", "\x05", "\x1b[3~", "\x03", "\x04", "\x1b\r"
CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
COLOUR = re.compile(r"\x1b\[([0-9]+;)*(3[0-8]|4[0-8]|9[0-7])(;[0-9]+)*m")
TWICE = "KERNEL Twice(X(N), OUT Y(N))\n  TILE X(4), Y(4)\n  Y(BID) = 2 * X(BID)\nEND KERNEL\n"


class Prompt:
    def __init__(self, folder, columns=80, device="reference", **variables):
        self.ours, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 30, columns, 0, 0))
        environment = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS")}
        environment |= {"TERM": "xterm", "TILEBASIC_STATE": str(folder / "state"), **variables}
        environment["PYTHONPATH"] = str(ROOT)
        command = [sys.executable, "-m", "tilebasic", "--device", device]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = subprocess.Popen(command, cwd=folder, env=environment, **streams)
        os.close(theirs)
        self.transcript, self.unread = "", ""
        self.greeting = self.wait_for("> " if environment["TERM"] == "dumb" else READY)

    def wait_for(self, text):
        """Returns what came before it, without the terminal's controls."""
        while text not in self.unread:
            assert select.select([self.ours], [], [], 60)[0], self.unread
            data = os.read(self.ours, 65536)
            if WHERE_IS_THE_CURSOR in data:
                os.write(self.ours, b"\x1b[1;1R")
            self.unread += data.decode(errors="replace")
            self.transcript += data.decode(errors="replace")
        before, _, self.unread = self.unread.partition(text)
        return CONTROL.sub("", before).replace("\r", "")

    def press(self, keys):
        os.write(self.ours, keys.encode())

    def enter(self, keys, last="\r"):
        """Returns what is shown between the end of the editing and the next prompt."""
        self.press(keys.replace("\n", "\r") + last)
        self.wait_for("\x1b[?2004l")
        return self.wait_for(READY)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.ours)


@pytest.fixture
def start(tmp_path):
    started = []

    def start(**options):
        started.append(Prompt(tmp_path, **options))
        return started[-1]

    yield start
    for prompt in started:
        prompt.close()


def test_the_readmes_transcript(start):
    readme = (ROOT / "README.md").read_text("utf-8")
    transcript = re.search(r"^```session\n(.*?)^```$", readme, re.M | re.S)
    _, *turns = re.split(r"^> ", transcript[1], flags=re.M)
    prompt = start(columns=140, device="cpu")
    assert "cpu" in prompt.greeting and turns
    for turn in turns:
        typed, shown = re.fullmatch(r"(.*(?:\n  .*)*)\n((?s:.*))", turn).groups()
        assert prompt.enter(re.sub(r"\n +", "\n", typed)) == shown


def test_typing_and_editing(start):
    prompt = start()
    prompt.wait_for("reference:")  # in the status bar
    assert prompt.enter("\n".join(row.strip() for row in TWICE.splitlines())) == ""
    assert prompt.enter("LIST") == TWICE
    assert COLOUR.search(prompt.transcript)

    prompt.enter("Numbers = ARANGE(3)")
    prompt.press("tw\t")
    prompt.wait_for("ice")
    prompt.press("(")
    prompt.wait_for("OUT Y(N))")  # the hint
    prompt.press("numb\t")
    prompt.wait_for("ers")
    assert prompt.enter(")") == "3 I64\n0  2  4\n"

    prompt.enter("EDIT twice")
    prompt.enter(f"{UP}{END} + 1", ESC_ENTER)
    assert prompt.enter("PRINT Twice(Numbers)") == "1  3  5\n"

    prompt.enter("EDIT")
    prompt.enter("PRINT 6 * 7\nPRINT 8", ESC_ENTER)
    assert prompt.enter("RUN") == "42\n8\n"

    prompt.enter("ENTER Twice(ARANGE(6)) AT 1")
    prompt.wait_for("block 1")
    assert "in 2 tiles of 4" in prompt.enter("STEP")
    assert prompt.enter("PRINT BID") == "1\n"
    assert "has finished" in prompt.enter("CONT")

    pasted = "PRINT F(2)\r\rFUNCTION F(x)\r\tRETURN -x\rEND FUNCTION\r"
    assert prompt.enter(f"\x1b[200~{pasted}\x1b[201~") == "-2\n"


def test_no_mistake_or_interruption_loses_work(start, tmp_path):
    prompt = start()
    assert "error: expected a value" in prompt.enter("FOR i = 1 TO 2\nPRINT * i")
    assert prompt.enter(f"{DELETE}{END}\nNEXT") == "1\n2\n"

    prompt.enter("WHILE i < 5\ni += 1\n", CTRL_C)
    prompt.wait_for("reference:")
    prompt.press(UP)
    prompt.wait_for("Ctrl-C")
    prompt.enter("WEND")
    assert prompt.enter("i") == "5\n"

    prompt.enter("10 PRINT 111 * 3")
    prompt.enter("20 GOTO 20")
    prompt.press("RUN\r")
    prompt.wait_for("333")
    prompt.process.send_signal(signal.SIGINT)
    assert "interrupted" in prompt.wait_for(READY)

    (tmp_path / "mine.tbas").write_text("END\n")
    for command in ("NEW", "BYE", "LOAD mine", "SAVE mine"):
        prompt.enter(command)
        prompt.wait_for("(y/n)")
        prompt.enter("n")
    assert prompt.enter("LIST") == "10 PRINT 111 * 3\n20 GOTO 20\n"
    assert (tmp_path / "mine.tbas").read_text() == "END\n"

    prompt.enter("", CTRL_D)
    prompt.press("y\r")
    prompt.wait_for("\x1b[?2004l")
    assert prompt.process.wait(60) == 0
    assert [*(tmp_path / "state" / "unsaved").iterdir()] == []


def test_a_killed_session_is_recovered_in_a_narrow_plain_terminal(start, tmp_path):
    killed = start()
    killed.enter(TWICE.strip())
    killed.enter("6 * 7")
    prompt = start(columns=30, NO_COLOR="1")
    assert "no earlier session" in prompt.enter("RECOVER")  # that one is still running
    killed.process.kill()
    killed.process.wait()

    assert "Recovered 4 lines" in prompt.enter("RECOVER")
    assert prompt.enter("PRINT Twice(ONES(2))") == "2  2\n"
    for typed in ("RANDN(2, 9)", "HELP", "TIME Twice(ONES(2))", "Twice(1, 2, 3)"):
        assert max(map(len, prompt.enter(typed).splitlines())) <= 30
    assert not COLOUR.search(prompt.transcript)
    prompt.process.kill()
    prompt.process.wait()

    last = start()
    assert "RECOVER" in last.greeting
    last.wait_for("reference:")
    assert last.enter(UP * 7) == "42\n"  # the history has lasted
    last.enter("RECOVER")
    last.enter("SAVE twice")
    last.press(CTRL_D)
    assert last.process.wait(60) == 0
    assert (tmp_path / "twice.tbas").read_text() == TWICE
    assert [*(tmp_path / "state" / "unsaved").iterdir()] == []


@pytest.mark.parametrize("command", ["EDIT", "EDIT F"])
def test_what_is_in_the_editor_outlasts_a_kill_and_keeps_its_imports(command, start, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "lib.tbas").write_text("CONST z = 1")
    (tmp_path / "sub" / "lib.tbas").write_text("CONST z = 2")
    (tmp_path / "sub" / "p.tbas").write_text(
        'IMPORT "lib.tbas"\nFUNCTION F()\nRETURN z\nEND FUNCTION'
    )
    killed = start()
    killed.enter("LOAD sub/p")
    killed.enter(command)
    killed.press(f"{UP * (1 + (command == 'EDIT'))}{END} + 40")
    deadline, drafts = time.monotonic() + 30, tmp_path / "state" / "unsaved"
    while not any(
        "+ 40" in path.read_text() + path.with_suffix(".json").read_text()
        for path in drafts.glob("*.tbas")
    ):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    killed.process.kill()
    killed.process.wait()

    prompt = start()
    assert "Recovered 4 lines" in prompt.enter("RECOVER")
    prompt.enter("", ESC_ENTER)
    assert prompt.enter("F()") == "42\n"


def test_what_the_users_editor_saved_outlasts_a_kill(start):
    script = "import os, sys; open(sys.argv[1], 'w').write('PRINT 42'); os.kill(os.getppid(), 9)"
    killed = start(VISUAL=shlex.join([sys.executable, "-c", script]))
    killed.enter("EDIT")
    killed.press("\x18\x05")
    assert killed.process.wait(60) == -signal.SIGKILL
    prompt = start()
    assert "Recovered 1 line" in prompt.enter("RECOVER") and prompt.enter("RUN") == "42\n"


def test_a_dumb_terminal_gets_no_controls(start):
    prompt = start(TERM="dumb")
    prompt.press("FOR i = 1 TO 2\r")
    prompt.wait_for("... ")
    prompt.press("PRINT 111 * i;\rNEXT\rBYE\r")
    prompt.wait_for("111222")
    assert prompt.process.wait(60) == 0 and "\x1b" not in prompt.transcript


def test_what_was_being_typed_outlasts_a_closed_terminal(start, tmp_path):
    history = tmp_path / "state" / "history"
    history.parent.mkdir()
    history.write_text("\n# 2026-12-01 09:30:00.000000\n+FOR i = 1 TO 2\n+  PRINT i\n+NEXT\n")
    prompt = start()
    prompt.wait_for("reference:")
    assert prompt.enter(UP) == "1\n2\n"  # from a history as first released
    prompt.press("WHILE i < 5\ri += MatMul(")
    prompt.wait_for("B)")  # the hint
    prompt.process.send_signal(signal.SIGHUP)
    assert prompt.process.wait(60) == -signal.SIGHUP
    assert history.read_text().endswith("+WHILE i < 5\n+  i += MatMul(\n")


@pytest.mark.parametrize(
    ("editor", "words"),
    [("false", "ended with status 1"), ("/no/editor", "No such file"), ('"a', "cannot edit with")],
)
def test_an_editor_that_fails_is_named(editor, words, monkeypatch):
    monkeypatch.setenv("VISUAL", editor)
    with pytest.raises(TileBasicError, match=words):
        edited("PRINT 1")


def test_the_users_own_editor_may_save_in_any_form(start, tmp_path):
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbfPRINT 6 * 7 ' caf\xe9\r\nPRINT 8\r\n")
    prompt = start(VISUAL="cp saved")
    prompt.enter("EDIT")
    prompt.press("\x18\x05")
    prompt.wait_for("(not saved)")
    assert prompt.enter("RUN") == "42\n8\n"
