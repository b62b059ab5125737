"""What a session needs of the person at the prompt. This one is a pipe, with nobody to ask."""

import sys
import traceback
from collections.abc import Callable

from tilebasic.errors import TileBasicError


class Console:
    can_ask = False

    @property
    def width(self) -> int | None:
        """What a line must fit, if anything."""
        return None

    def confirm(self, question: str) -> bool:
        return True

    def offer(self, text: str, cursor: int | None = None) -> None:
        """Put text at the next prompt, to be changed and entered."""
        self.code(text)

    def edit(self, text: str) -> str | None:
        """Let a whole program be changed. None if that was given up."""
        raise TileBasicError("EDIT needs a terminal")

    def code(self, text: str) -> None:
        print(text)

    def heading(self, text: str) -> None:
        print(text)

    def complain(self, text: str) -> None:
        sys.stdout.flush()
        print(text, file=sys.stderr)

    def attempt(self, action: Callable[[], None]) -> bool:
        """Whether it went well. If not, the reason has been shown."""
        try:
            action()
        except BrokenPipeError:
            raise
        except Exception as error:
            self.complain(str(TileBasicError.of(error)))
            traceback.clear_frames(error.__traceback__)  # in a cycle, they would keep arrays alive
            return False
        return True
