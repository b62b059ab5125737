"""The `device` fixture, and a cache folder that is the test run's own.

A test that takes `device` runs on every device, or on those that its `devices` mark names.
Choose among them with `-k`: `pytest tests/kernels -k sm_90a`.
"""

import os

import pytest

from tilebasic.devices.cuda.discovery import why_no_gpu
from tilebasic.runtime.devices import find_device

EMULATED = ("sm_80", "sm_90a")
DEVICES = ("reference", "cpu", *EMULATED, "gpu")


def pytest_configure(config):
    config.addinivalue_line("markers", "devices(*names): the only devices that a test runs on")


def pytest_generate_tests(metafunc):
    marks = list(metafunc.definition.iter_markers("parametrize"))
    if "device" not in metafunc.fixturenames or any("device" in mark.args[0] for mark in marks):
        return
    only = metafunc.definition.get_closest_marker("devices")
    names = only.args if only else DEVICES
    cases = [pytest.param(name, marks=pytest.mark.gpu if name == "gpu" else ()) for name in names]
    metafunc.parametrize("device", cases, indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(reason)


@pytest.fixture
def device(request):
    if request.param in EMULATED:
        from tests.emulator import emulated_gpu

        return emulated_gpu(request.param)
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
