"""The tools as methods of what Python calls: `kernel.debug(…)`, `kernel.time(…)` and the rest."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from tilebasic.host.interpreter import Interpreter
from tilebasic.inspection.calls import KernelCall
from tilebasic.inspection.launches import Launches
from tilebasic.values.core import Routine

if TYPE_CHECKING:
    from tilebasic.inspection import reports
    from tilebasic.inspection.explain.report import Explanation
    from tilebasic.inspection.timing.tuning import Tuning
    from tilebasic.inspection.trace.report import Trace

R = TypeVar("R", bound="reports.Report[Any]")
Runner = Callable[[Interpreter, Routine, Sequence[object], Mapping[str, object]], object]


class ToolMethods(ABC):
    """Each takes the arguments of a call."""

    @abstractmethod
    def _call_through(
        self, run: Runner, args: Sequence[object], keywords: Mapping[str, object]
    ) -> object:
        """Converts the arguments and the result as a call does, with `run` in between."""

    def debug(self, /, *args: object, **keywords: object) -> "reports.DebugReport":
        """Runs the call on the reference device, and looks for races and other faults."""
        from tilebasic.inspection.reports import debug

        return self._inspect(debug, args, keywords)

    def trace(self, /, *args: object, **keywords: object) -> "reports.Report[Trace]":
        """Runs the call on the reference device, and notes the tiles that each block touches."""
        from tilebasic.inspection.reports import trace

        return self._inspect(trace, args, keywords)

    def explain(self, /, *args: object, **keywords: object) -> "reports.Report[Explanation]":
        """Says what the compiler decides for the call: for a GPU, unless the device is `cpu`."""
        from tilebasic.inspection.reports import explain

        return self._inspect(explain, args, keywords)

    def time(self, /, *args: object, **keywords: object) -> "reports.TimeReport":
        """Times the call. Its arrays stay as they are."""
        from tilebasic.inspection.reports import time

        return self._inspect(time, args, keywords)

    def tune(self, /, *args: object, **keywords: object) -> "reports.Report[Tuning]":
        """Times each alternative of CHOOSE. Later calls with such arrays take the fastest."""
        from tilebasic.inspection.reports import tune

        return self._inspect(tune, args, keywords)

    def export(
        self,
        /,
        *args: object,
        to: str | os.PathLike[str],
        arch: str | None = None,
        **keywords: object,
    ) -> None:
        """Writes the call as a C header and an object file, named `to` plus `.h` and `.o`."""

        def run(interpreter: Interpreter, *call: Any) -> None:
            Launches(interpreter, "EXPORT", KernelCall.of(*call)).export(os.fspath(to), arch)

        self._call_through(run, args, keywords)

    def _inspect(
        self, tool: Callable[[Launches], R], args: Sequence[object], keywords: Mapping[str, object]
    ) -> R:
        made: list[R] = []

        def run(interpreter: Interpreter, *call: Any) -> object:
            made.append(tool(Launches(interpreter, tool.__name__.upper(), KernelCall.of(*call))))
            return made[0].value

        made[0].value = self._call_through(run, args, keywords)
        return made[0]
