import os
import subprocess
import sys
from pathlib import Path

import pytest

from tilebasic import shell
from tilebasic.repl.outside_editor import edited

ECHO = "import sys; print(*sys.argv[1:], sep='|')"


def test_a_printed_command_gives_its_words_back_in_this_systems_shell():
    Path("echo.py").write_text(ECHO)
    words = ["plain", os.path.join("My Courses", "a&b"), "R&D", "it's"]
    line = shell.command_line([sys.executable, "echo.py", *words])
    assert subprocess.check_output(line, shell=True, text=True).strip() == "|".join(words)


def test_an_editor_in_a_folder_with_spaces(tmp_path, monkeypatch):
    script = tmp_path / "My Tools" / "edit.py"
    script.parent.mkdir()
    script.write_text("import sys; open(sys.argv[2], 'a').write(sys.argv[1])")
    monkeypatch.setenv("VISUAL", f'"{sys.executable}" "{script}" END')
    assert edited("PRINT 1") == "PRINT 1\nEND"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (r"C:\Tools\vim.exe -f", [r"C:\Tools\vim.exe", "-f"]),
        (r'"C:\Program Files\Code.exe" --wait', [r"C:\Program Files\Code.exe", "--wait"]),
    ],
)
def test_on_windows_a_backslash_is_plain(monkeypatch, command, words):
    monkeypatch.setattr(shell, "_IS_WINDOWS", True)
    assert shell.command_with(command, "a b") == [*words, "a b"]
