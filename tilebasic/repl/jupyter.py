"""What a notebook borrows from the prompt: LEARN, HELP and completion."""

from collections.abc import Callable, Iterator, Set
from typing import TYPE_CHECKING

from tilebasic.host.module import Module
from tilebasic.repl.console import Console
from tilebasic.repl.session import command_in
from tilebasic.syntax import ast
from tilebasic.syntax.outline import lines_of
from tilebasic.syntax.source import text_of

if TYPE_CHECKING:
    from tilebasic.course.tutor import Tutor

MAGIC = "%%tilebasic"
_COMMANDS = ("HELP", "LEARN")


class CellCommands:
    """`offer` makes a new cell of some text."""

    def __init__(self, module: Module, offer: Callable[[str], None]) -> None:
        self._module, self._offer = module, offer
        self._tutor: Tutor | None = None

    @property
    def names(self) -> Set[str]:
        return {*self._module.routines, *self._module.frame.variables}

    def parts(self, cell: str) -> Iterator[str | tuple[str, str]]:
        """Runs of statements, whose lines keep their numbers, and the commands between them."""
        blocks: list[str] = []
        rows: list[str] = []
        for line in lines_of(cell):
            command = None if blocks else command_in(line, self.names)
            if command and command[0] in _COMMANDS:
                text = "\n".join(rows)
                yield from (text, command)
                rows = [""] * (text.count("\n") + bool(rows) + line.text.count("\n") + 1)
            else:
                line.follow(blocks)
                rows.append(line.text)
        yield "\n".join(rows)

    def obey(self, word: str, rest: str) -> None:
        if word == "HELP":
            from tilebasic.repl.help import show_help

            show_help(rest.strip('"()'), self._module, Console())
        else:
            self._learn(rest)

    def starter_for(self, program: ast.Program) -> str:
        """As at the prompt, a lesson's Try works before there is an answer."""
        return self._tutor.starter_for(program, self.names) if self._tutor else ""

    def grade(self, program: ast.Program) -> None:
        """If it answers the open lesson."""
        if self._tutor and any(map(self._tutor.wants, program.definitions)):
            self._learn("CHECK")

    def _learn(self, rest: str) -> None:
        from tilebasic.course.tutor import Tutor

        self._tutor = self._tutor or Tutor(
            how_to_answer="Run the new cell to have it checked. `%tilebasic LEARN HINT` hints.",
            how_to_change="Change `{}` and run its cell again",
        )
        # Told of no answer, the tutor offers the starter each time that a lesson is opened.
        is_check = rest.strip('"').upper() == "CHECK"
        if edit := self._tutor.command(rest, self._program() if is_check else ""):
            self._offer(f"{MAGIC}\n{edit.text}")

    def _program(self) -> str:
        nodes = self._module.declarations()
        return "".join(f"{'CONST ' * isinstance(x, ast.Const)}{text_of(x.span)}\n" for x in nodes)

    def completions(self, before_cursor: str) -> list[tuple[str, str]]:
        """Each word that could be meant, and its kind."""
        from prompt_toolkit.completion import CompleteEvent
        from prompt_toolkit.document import Document

        from tilebasic.repl.completion import PromptCompleter

        words = PromptCompleter(lambda: self.names, self._program, _COMMANDS)
        found = words.get_completions(Document(before_cursor), CompleteEvent())
        return [(each.text, each.display_meta_text) for each in found]
