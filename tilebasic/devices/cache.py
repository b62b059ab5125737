"""Compiled kernels on disk. Whatever goes wrong here costs a compilation and nothing more."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from tilebasic.atomic import write_file
from tilebasic.errors import TileBasicError
from tilebasic.folders import cache_folder
from tilebasic.ir.core import Kernel
from tilebasic.ir.printer import format_kernel

VERSION = 1  # of an entry: the SHA-256 of its name and payload, then the payload
MAX_BYTES = 256 << 20
_DIGEST_BYTES = 32
_SHARDS = 16  # each is bounded on its own, so that a write lists only a part of the cache
_PACKAGE = Path(__file__).parent.parent


def cached(device: str, kernel: Kernel, target: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives for the kernel, from an earlier call if there was one.

    `device` names the folder of `tilebasic.devices` that holds the compiler, and `target` is all
    else that the result depends on. Spans are no part of the key, so the result must hold none.
    """
    key = repr((_compiler_digest(device), target, format_kernel(kernel)))
    name = hashlib.sha256(key.encode()).hexdigest()
    path = cache_folder() / f"kernels-{VERSION}" / name[0] / name
    payload = _read(path)
    if payload is None:
        payload = build()
        _write(path, payload)
    return payload


@cache
def _compiler_digest(device: str) -> str:
    import llvmlite

    digest = hashlib.sha256(f"{device} {llvmlite.__version__}".encode())
    shared = "semantics/**", "ir/**", "devices", "devices/llvm", "devices/cuda"
    for folder in (*shared, f"devices/{device}/**"):
        for source in sorted(_PACKAGE.glob(f"{folder}/*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()


def _seal(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    seal, payload = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    if seal != _seal(path, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the entries used longest ago are the first to go
    return payload


def _write(path: Path, payload: bytes) -> None:
    with contextlib.suppress(OSError, TileBasicError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, _seal(path, payload) + payload)
        _trim(path.parent)


def _trim(shard: Path) -> None:
    entries = []
    for path in shard.iterdir():
        with contextlib.suppress(FileNotFoundError):  # another process may be trimming too
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    room = MAX_BYTES // _SHARDS
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
