"""Tries programs in a process that may crash. It replies with a line of JSON at each stage."""

import contextlib
import io
import json
import os
import re
import resource
import shutil
import signal
import sys
import traceback
import warnings
from pathlib import Path

from tests.emulator import emulated_gpu
from tests.fuzz import mutate
from tests.fuzz.guarded import GuardedCpu
from tests.fuzz.seeds import ROOT
from tilebasic.devices.cuda import sass
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.devices.gpu.compiler import compile_kernel
from tilebasic.devices.gpu.device import open_gpu
from tilebasic.errors import TileBasicError
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.program import check_program, run_program
from tilebasic.inspection.calls import KernelCall
from tilebasic.inspection.statements import handlers
from tilebasic.runtime import storage
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.stack import deep_stack
from tilebasic.syntax.parser import parse

ARRAY_BYTES, PROCESS_BYTES = 1 << 28, 4 << 30
RUN_SECONDS = 0.7  # of processor time. A program may rightly run for ever.
COMPILE_SECONDS = 20  # a check or a compilation may not
COMPILED_SHARE = 2  # one in this many of the programs that launch a kernel
_PYTHON_SHOWS = re.compile(
    r"internal error|Traceback|object at 0x|<class |tilebasic\.\w|NoneType|\bNone\b|np\.\w|"
    r"numpy|array\(|\w\(\w+=[^ ]|dtype|<DType"
)


class OutOfTime(KeyboardInterrupt):
    """Stops a program as Ctrl-C does."""


def _out_of_time(*_):
    raise OutOfTime


@contextlib.contextmanager
def _time_limit(seconds):
    outer, _ = signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, outer)


def _patient(device):
    """Its compilations have a time limit of their own."""
    device.compile = _time_limit(COMPILE_SECONDS)(device.compile)
    return device


def _confine(folder, on_gpu):
    """No file outside `folder` is changed, and there is little memory."""
    changes = {"os.mkdir": 1, "os.remove": 1, "os.rmdir": 1, "os.chmod": 1, "os.rename": 2}

    def audit(event, args):
        writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        for path in args[: 1 if writes else changes.get(event, 0)]:
            if not isinstance(path, int) and not Path(path).resolve().is_relative_to(folder):
                raise PermissionError(13, "Permission denied")

    sys.dont_write_bytecode = True
    sys.addaudithook(audit)
    if not on_gpu:  # CUDA reserves far more addresses than it uses
        resource.setrlimit(resource.RLIMIT_AS, (PROCESS_BYTES, PROCESS_BYTES))
    resource.setrlimit(resource.RLIMIT_FSIZE, (ARRAY_BYTES, ARRAY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    storage._host_memory = lambda: ARRAY_BYTES


def _read_error(error, text):
    assert "the GPU's driver" not in error.message, error.message
    shown = _PYTHON_SHOWS.search(f"{error.message} {error.hint}")
    assert not shown or shown[0] in text, f"Python shows through: {error.message}; {error.hint}"
    assert error.span, f"an error with no place: {error.message}"
    str(error).encode()


def _run(program, device, seconds=RUN_SECONDS):
    """The kernels that it launched, and whether it ended in time."""
    launched = {}

    def note(*call):
        kernel = KernelCall.of(*call).kernel_on(launcher.place.device)
        launched[id(kernel)] = kernel

    launcher = Launcher(device, note)
    try:
        with _time_limit(seconds):
            run_program(program, Interpreter(launcher, handlers=handlers()))
    except TileBasicError as error:
        _read_error(error, program.source.text)
    except OutOfTime:
        return list(launched.values()), False
    return list(launched.values()), True


def attempt(seed, text, enter, on_gpu):
    """Calls `enter` before each stage. Whatever this raises is a fault."""
    try:
        with _time_limit(COMPILE_SECONDS):
            enter("parse")
            program = parse(text, "main.tbas")
            enter("check")
            for error in check_program(program):
                _read_error(error, text)
        enter("reference")
        kernels, has_ended = _run(program, "reference")
        if on_gpu:
            if kernels and has_ended:  # nothing stops an endless FOR on a GPU
                enter("gpu")
                _run(program, "gpu", COMPILE_SECONDS)
            return
        if not kernels or seed % COMPILED_SHARE:
            return
        enter("cpu")
        _run(program, _patient(GuardedCpu(at_end=seed % 3 > 0)))
        enter("gpu")
        arch = ("sm_90a", "sm_80", "sm_90a", "sm_120", "sm_90a")[seed % 5]
        with _time_limit(COMPILE_SECONDS), deep_stack():
            ptx = compile_kernel(kernels[seed % 7 % len(kernels)], TARGETS[arch]).program.ptx
    except TileBasicError as error:
        _read_error(error, text)
        return
    # The emulator checks every address. It also reports races, which a thread kernel may well have.
    if seed % 5 < 2 and not any(kernel.threads for kernel in kernels):
        enter("emulator")
        _run(program, _patient(emulated_gpu(arch)))
    if seed % 11 == 0:
        enter("ptxas")
        sass.assemble(ptx, arch)


def _kind(error):
    """Faults of one kind have one cause, mostly."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "/tilebasic/" in frame.filename]
    if not ours or isinstance(error, TileBasicError):
        return re.sub(r"\d+", "#", str(error))[:50]
    return f"{type(error).__name__} in {Path(ours[-1].filename).name}, {ours[-1].name}"


def main():
    requests, replies = sys.stdin, os.fdopen(os.dup(1), "w", buffering=1)
    for library_file in ROOT.glob("stdlib/*.tbas"):
        shutil.copy(library_file, ".")  # for the IMPORTs of seeds
    on_gpu = "--gpu" in sys.argv
    if on_gpu:
        open_gpu()  # without one, every launch would be a clear error, and so pass
    _confine(Path.cwd().resolve(), on_gpu)
    signal.signal(signal.SIGPROF, _out_of_time)
    warnings.simplefilter("error", RuntimeWarning)

    def reply(**fields):
        print(json.dumps(fields), file=replies)

    for seed, text in map(json.loads, requests):
        sys.stdin, sys.stdout = io.StringIO("3\n" * 4), io.StringIO()
        try:
            text = text or mutate.program(seed)
            reply(text=text)
            attempt(seed, text, lambda stage: reply(stage=stage), on_gpu)
        except (Exception, OutOfTime) as error:
            reply(kind=_kind(error), detail="".join(traceback.format_exception(error, limit=-7)))
        reply(done=True)


if __name__ == "__main__":
    main()
