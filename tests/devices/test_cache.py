import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tilebasic.devices import cache
from tilebasic.ir.core import Block, Kernel


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEBASIC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetch(payload, name="K", target="t", device="cpu"):
    return cache.cached(device, Kernel(name, (), (), Block(), Block()), target, lambda: payload)


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_second_call_builds_nothing():
    assert (fetch(b"first"), fetch(b"second")) == (b"first", b"first")


@pytest.mark.parametrize("change", [{"name": "L"}, {"target": "u"}, {"device": "gpu"}])
def test_the_key_covers_kernel_target_and_device(change):
    fetch(b"first")
    assert fetch(b"second", **change) == b"second"


@pytest.mark.parametrize("module", ["cpu/emit.py", "reports.py", "llvm/casts.py"])
def test_the_key_covers_the_compilers_source(tmp_path, monkeypatch, module):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    monkeypatch.setattr(cache, "_compiler_digest", cache._compiler_digest.__wrapped__)
    source = tmp_path / "devices" / module
    source.parent.mkdir(parents=True)
    source.write_text("old")
    fetch(b"first")
    source.write_text("new")
    assert fetch(b"second") == b"second"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(folder, damage):
    fetch(b"first")
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert (fetch(b"second"), fetch(b"third")) == (b"second", b"second")


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.write_text("a file is in the way")
    assert (fetch(b"first"), fetch(b"second")) == (b"first", b"second")


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def write_part(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_part)
    assert fetch(b"first") == b"first"
    assert entries(folder) == []


def test_the_size_is_bounded_and_what_is_in_use_stays(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 64_000)
    fetch(b"kept")
    for number in range(150):
        for entry in entries(folder):
            os.utime(entry, (0, entry.stat().st_mtime - 1))
        assert fetch(b"lost") == b"kept"
        fetch(bytes(1000), name=f"K{number}")
    assert 30_000 < sum(entry.stat().st_size for entry in entries(folder)) <= 64_000


def test_writers_at_once_never_show_half_an_entry(folder):
    payloads = [bytes([number]) * 200_000 for number in range(32)]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(fetch, payloads)) <= set(payloads)
    assert len(entries(folder)) == 1
