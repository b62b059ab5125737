"""The GPU's passes, one at a time, with the verifier after each."""

import contextlib
from unittest import mock

import tilebasic.devices.gpu.compiler as compiler
from tests.kernels.helpers import kernel
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.devices.gpu.precomputing import offers, splitting
from tilebasic.devices.gpu.printer import format_scheduled
from tilebasic.devices.gpu.verifier import verify_scheduled
from tilebasic.runtime.devices import find_device

_RUN_PASSES = compiler.run_passes


def verified_passes(tile_ir, target):
    for name, scheduled in _RUN_PASSES(tile_ir, target):
        verify_scheduled(scheduled)
        yield name, scheduled


def verifying():
    """Whatever is compiled for a GPU in this context is verified after each pass."""
    return mock.patch.object(compiler, "run_passes", verified_passes)


class _Caught(Exception):
    pass


def tile_ir(source, *arguments, **constants):
    reference = find_device("reference")
    with mock.patch.object(type(reference), "compile", side_effect=_Caught) as compile_:
        with contextlib.suppress(_Caught):
            kernel(source, reference)(*arguments, **constants)
        return compile_.call_args.args[0]


class Passes(dict):
    """The printed IR after each pass, by its name."""

    def __init__(self, source, *arguments, arch="sm_90a", **constants):
        for name, self.kernel in verified_passes(
            tile_ir(source, *arguments, **constants), TARGETS[arch]
        ):
            self[name] = self.last = format_scheduled(self.kernel)
        self.notes = "\n".join(f"{span and span.line}: {text}" for span, text in self.kernel.notes)


@contextlib.contextmanager
def precomputing_all():
    """Whatever can be precomputed is, at any size. Gives a list of how many operands each had."""
    counts, split = [], splitting.split
    with (
        mock.patch.object(offers, "pays", return_value=True),
        mock.patch.object(splitting, "split", lambda k, x: counts.append(len(x)) or split(k, x)),
    ):
        yield counts
