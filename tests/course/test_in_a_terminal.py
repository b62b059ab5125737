"""A lesson from start to finish, in a pseudo-terminal."""

from contextlib import closing

from tests.repl.test_terminal import CTRL_C, END, ESC_ENTER, UP, Prompt

F1, MORE = "\x1bOP", "Enter shows more"


def read_lesson(prompt, command):
    """The text of each screen. The last ends where the editor starts."""
    screens = [prompt.enter(command)]
    while "Your task" not in screens[-1]:
        prompt.wait_for(MORE)
        screens.append(prompt.enter(""))
    return screens


def test_a_newcomer_fails_takes_a_hint_and_passes(tmp_path):
    with closing(Prompt(tmp_path, columns=60)) as prompt:
        first, last = read_lesson(prompt, "LEARN tile")
        assert first.count("\n") < 30 and last.count("\n") + 5 + 2 <= 30
        lesson = first + last
        assert "Lesson 3 of" in lesson and max(map(len, lesson.splitlines())) <= 60
        assert "no block wrote it" in prompt.enter("", ESC_ENTER)
        assert "Hint 1 of 2" in prompt.enter("LEARN HINT")
        prompt.enter("EDIT Fahrenheit")
        assert "Passed tile" in prompt.enter(f"{UP}{END}\nY(0) = 32 + 9 * t / 5", ESC_ENTER)
        assert "Lesson 4 of" in read_lesson(prompt, "LEARN")[0]
        prompt.enter("", CTRL_C)
        assert "3  passed" in prompt.enter("LEARN LIST")


def test_an_edit_starts_in_the_body_and_outlasts_each_way_of_asking_for_a_hint(tmp_path):
    with closing(Prompt(tmp_path)) as prompt:
        read_lesson(prompt, "LEARN tile")
        assert "Hint 1" in prompt.enter("\nY(0) = 32", F1)
        assert "Hint 2" in prompt.enter(" + 9\nlearn hint")
        prompt.enter(" * t", CTRL_C)
        assert "Hint 2" in prompt.enter("LEARN HINT")
        assert "Passed tile" in prompt.enter(" / 5", ESC_ENTER)
