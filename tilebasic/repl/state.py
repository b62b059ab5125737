"""What lasts from one line at the prompt to the next. The commands act on it."""

from collections.abc import Set
from typing import TYPE_CHECKING

from tilebasic.devices.base import Device
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.program import open_launcher
from tilebasic.inspection.statements import handlers
from tilebasic.repl import display
from tilebasic.repl.console import Console
from tilebasic.repl.recovery import Draft, Unsaved
from tilebasic.repl.workspace import Workspace
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax import ast

if TYPE_CHECKING:
    from tilebasic.course.tutor import Tutor
    from tilebasic.inspection.enter.stepper import Stepper


class PromptState:
    def __init__(self, device: str | None) -> None:
        self.console = Console()
        self.workspace = Workspace()
        self.draft: Draft | None = None
        self.stepper: Stepper | None = None
        self.tutor: Tutor | None = None
        self.has_left = False
        self.use(open_launcher(device))

    def use(self, launcher: Launcher) -> None:
        self.interpreter = Interpreter(launcher, handlers=handlers(self._pause))
        self.interpreter.statements[ast.Echo] = self._echo

    @property
    def device(self) -> Device:
        return self.interpreter.launcher.place.device

    @property
    def names(self) -> Set[str]:
        return self.workspace.names | self.stepper.names if self.stepper else self.workspace.names

    def keep_draft(self, program: str = "", typing: str = "", even_if_saved: bool = False) -> bool:
        """Whether it is safe. `program` is the whole of it in the editor, and `typing` a part."""
        if not self.draft:
            return False
        workspace = self.workspace
        text = program if program.strip() else workspace.listing.text
        is_unsaved = (
            even_if_saved or typing or text.strip() not in ("", workspace.saved_text.strip())
        )
        return self.draft.keep(Unsaved(text, workspace.home, typing) if is_unsaved else None)

    def leave(self) -> None:
        self.workspace, self.has_left = Workspace(), True
        self.keep_draft()

    def _pause(self, stepper: "Stepper") -> None:
        self.stepper = stepper
        stepper.greet()

    def _echo(self, node: ast.Echo) -> None:
        display.echo(self.interpreter, node.value, self.console)
