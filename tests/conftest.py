"""The `device` fixture, and a cache folder that is the test run's own.

A test that takes `device` runs on every device, or on those that its `devices` mark names.
Choose among them with `-k`: `pytest tests/kernels -k sm_90a`.

What runs on `gpu` in the conformance suite runs on `tileir` too. With `--assemble`, those tests
run on a stand-in for `tileir` alone, which needs `tileiras` but no GPU.
"""

import os
import zlib

import pytest

from tilebasic.devices.cuda.discovery import why_no_gpu
from tilebasic.devices.tileir.assembler import find_tool
from tilebasic.errors import TileBasicError
from tilebasic.runtime.devices import find_device

EMULATED = ("sm_80", "sm_90a")
DEVICES = ("reference", "cpu", *EMULATED, "gpu")
CONFORMANCE = ("kernels",)
# With the emulated sm_80, these are marked `slow` whole, to keep `make test` under ten minutes.
SLOW = (
    *("fuzz/", "random_kernels/", "reliability/", "course/test_lessons", "course/test_homework"),
    *("devices/cpu/test_stencils", "devices/cpu/test_elementwise", "devices/gpu/test_machine_code"),
    *("devices/gpu/test_precomputing", "inspection/test_no_false_alarms", "python/test_tracing"),
    *(
        "stdlib/test_numerics",
        "stdlib/test_ranges",
        "editors/test_formatting",
        "autodiff/test_library",
    ),
    *(
        "repl/test_help.py::test_the_examples",
        "test_docs.py::test_examples",
        "stdlib/test_quantised",
    ),
)


def pytest_addoption(parser):
    parser.addoption(
        "--assemble",
        metavar="ARCH,...",
        help="assemble the conformance suite with tileiras, for these architectures;"
        " A/B gives A to half the tests and B to the rest",
    )

    parser.addoption(
        "--arm", action="store_true", help="compile the cpu's tests for Arm, and run no others"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        device = getattr(item, "callspec", None) and item.callspec.params.get("device")
        if device == "sm_80" or item.nodeid.removeprefix("tests/").startswith(SLOW):
            item.add_marker(pytest.mark.slow)
    if config.getoption("arm"):
        items[:] = [item for item in items if "device" in item.fixturenames]


def pytest_configure(config):
    if config.getoption("assemble") and not find_tool("tileiras"):
        raise pytest.UsageError("--assemble needs the tileir extra")
    config.addinivalue_line("markers", "devices(*names): the only devices that a test runs on")


def pytest_generate_tests(metafunc):
    marks = list(metafunc.definition.iter_markers("parametrize"))
    if "device" not in metafunc.fixturenames or any("device" in mark.args[0] for mark in marks):
        return
    only = metafunc.definition.get_closest_marker("devices")
    names = only.args if only else DEVICES
    is_conformance = "gpu" in names and metafunc.definition.path.parent.name in CONFORMANCE
    if metafunc.config.getoption("assemble"):
        names = ["assembled"] * (is_conformance or "tileir" in names)
    elif metafunc.config.getoption("arm"):
        names = ["arm"] * ("cpu" in names and "reference" in names)
    elif is_conformance:
        names = [*names, "tileir"]
    gpu, tileir = pytest.mark.gpu, pytest.mark.tileir
    needs = {"gpu": gpu, "tileir": [gpu, tileir], "assembled": tileir}
    cases = [pytest.param(name, marks=needs.get(name, ())) for name in names]
    metafunc.parametrize("device", cases, indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(reason)
    if item.get_closest_marker("tileir") and not find_tool("tileiras"):
        pytest.skip("the tileir extra is not installed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except TileBasicError as error:
        if "Tile IR has no threads" in error.message:
            pytest.skip(error.message)
        if "for sm_100, tileiras failed" in error.message and "exits_early" in item.name:
            pytest.xfail("tileiras 13.5 crashes on this kernel for sm_100")
        raise


@pytest.fixture
def device(request):
    if request.param in EMULATED:
        from tests.emulator import emulated_gpu

        return emulated_gpu(request.param)
    if request.param == "arm":
        from tests.devices.cpu.arm import CompilingForArm

        return CompilingForArm()
    if request.param == "assembled":
        from tests.devices.tileir.assembling import Assembling

        only = request.node.get_closest_marker("devices")
        runner = "cpu" if only and "reference" not in only.args else "reference"
        choices = (x.split("/") for x in request.config.getoption("assemble").split(","))
        turn = zlib.crc32(request.node.nodeid.encode())
        return Assembling(*(x[turn % len(x)] for x in choices), runner=runner)
    return find_device(request.param)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch, pytestconfig):
    """Child processes still find the checkout."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEBASIC_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TILEBASIC_STATE", str(tmp_path_factory.mktemp("state")))
        patch.delenv("TILEBASIC_DEVICE", raising=False)
        yield
