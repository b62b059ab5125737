import numpy as np
import pytest

from tests.command import tilebasic
from tilebasic.devices.cuda.discovery import why_no_gpu


def report():
    status, out, err = tilebasic("doctor")
    assert not err
    return status, {line[:11].strip(): line[11:] for line in out.splitlines()}


def test_it_gives_versions_and_tries_each_device():
    status, lines = report()
    assert status == 0
    assert f"numpy {np.__version__}" in lines["packages"]
    assert lines["cpu"].startswith("works") and lines["reference"].startswith("works")
    assert (why_no_gpu() or "works") in lines["gpu"]


def test_it_names_what_is_wrong(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILEBASIC_CACHE", str(tmp_path / "file"))
    monkeypatch.setenv("TILEBASIC_DEVICE", "tpu")
    status, lines = report()
    assert status == 1
    assert "cannot write" in lines["cache"] and "no device called 'tpu'" in lines["default"]
    assert lines["cpu"].startswith("works")


def test_a_tilde_that_no_shell_expanded_is_the_home_folder(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("TILEBASIC_CACHE", "~/kernels")
    assert report()[1]["cache"] == str(tmp_path / "home" / "kernels")


@pytest.mark.gpu
def test_on_a_gpu():
    status, lines = report()
    assert (status, lines["gpu"][:5], lines["default"]) == (0, "works", "gpu")
