"""A lesson from start to finish, in a pseudo-terminal."""

from contextlib import closing

from tests.repl.test_terminal import CTRL_C, END, ESC_ENTER, UP, Prompt


def test_a_newcomer_fails_takes_a_hint_and_passes(tmp_path):
    with closing(Prompt(tmp_path, columns=60)) as prompt:
        lesson = prompt.enter("LEARN tile")
        assert "Lesson 3 of" in lesson and max(map(len, lesson.splitlines())) <= 60
        assert "no block wrote it" in prompt.enter("", ESC_ENTER)
        assert "Hint 1 of 2" in prompt.enter("LEARN HINT")
        prompt.enter("EDIT Fahrenheit")
        assert "Passed tile" in prompt.enter(f"{UP}{END}\nY(0) = 32 + 9 * t / 5", ESC_ENTER)
        assert "Lesson 4 of" in prompt.enter("LEARN")
        prompt.enter("", CTRL_C)
        assert "3  passed" in prompt.enter("LEARN LIST")
