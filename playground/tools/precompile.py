"""Runs in Pyodide, whose bytecode no other Python writes, and packs the site's three archives.

Compiling would be most of the time that Python takes to start in a browser. So this uses the
package as a learner would, and each module that was imported is packed as bytecode alone.
"""

import json
import marshal
import os
import sys
import zipfile
from collections.abc import Iterable, Iterator
from importlib.util import MAGIC_NUMBER
from pathlib import Path

WORK = Path("/work")
UNWANTED = {"tests", "bin", "include", "f2py", "_examples", "_pyinstaller", "__pycache__"}
TRIAL = """
X = RANDN(4, 8) : TILE X(2, 4)
SHOW X : PLOT X[0] : TRACE Softmax(X) : DEBUG Softmax(X) : ENTER Softmax(X) : TIME Add(X, X)
"""


def use_the_package() -> None:
    sys.dont_write_bytecode = True
    sys.path[:0] = [str(WORK / "package"), str(WORK / "wheels")]
    os.environ.update(TILEBASIC_CACHE=str(WORK / "package/cache"), TILEBASIC_STATE="/tmp")
    import pyodide.webloop  # noqa: F401

    from tilebasic.browser.server import Server

    def send(kind: str, text: str) -> None:
        assert kind != "error", text

    Path("course.toml").write_text('format = 1\ntitle = "Trial"')
    Path("1-trial.md").touch()
    server = Server(".", send, lambda: None)
    for action, extra in (("run", {}), ("diagnose", {}), ("hover", {"line": 2, "column": 1})):
        server.handle(json.dumps({"action": action, "name": "a.tbas", "text": TRIAL, **extra}))


def files_under(folder: Path, prefix: str) -> Iterator[tuple[str, str, bytes]]:
    """Each file's name in the archive, its path and its content."""
    for parent, folders, names in folder.walk():
        folders[:] = sorted(set(folders) - UNWANTED)
        for path in (parent / name for name in sorted(names)):
            if path.suffix not in (".pyi", ".pxd", ".a") and path.name != "RECORD":
                yield prefix + str(path.relative_to(folder)), str(path), path.read_bytes()


def pack(name: str, files: Iterable[tuple[str, str, bytes]], imported: set[str]) -> None:
    with zipfile.ZipFile(WORK / name, "w") as archive:
        for entry, path, data in files:
            if path in imported and path.endswith(".py"):
                code = compile(data, entry, "exec", dont_inherit=True)
                entry, data = f"{entry}c", MAGIC_NUMBER + bytes(12) + marshal.dumps(code)
            archive.writestr(zipfile.ZipInfo(entry), data, zipfile.ZIP_DEFLATED)


def main(with_others: bool) -> None:
    use_the_package()
    imported = {getattr(module, "__file__", None) or "" for module in list(sys.modules.values())}
    own = files_under(WORK / "package/tilebasic", "packages/tilebasic/")
    cache = (x for x in files_under(WORK / "package/cache", "cache/") if "grammar" in x[0])
    pack("tilebasic.zip", [*own, *cache], imported)
    if with_others:
        pack("packages.zip", files_under(WORK / "wheels", "packages/"), imported)
        path = next(path for path in sys.path if path.endswith(".zip"))
        with zipfile.ZipFile(path) as stdlib:
            files = ((name, f"{path}/{name}", stdlib.read(name)) for name in stdlib.namelist())
            pack("stdlib.zip", files, imported)
