"""Builds the playground as a static site. `make site` runs it.

It gathers the Python side under build/site-work: the package, the wheels that it needs, the course,
and what the page shows before Python loads. bundle.ts then compiles that and the page.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tilebasic.browser.content import content_of
from tilebasic.course.folder import MANIFEST, Course
from tilebasic.course.publishing import imports_of, publish
from tilebasic.errors import TileBasicError

HERE = Path(__file__).resolve().parent.parent
ROOT = HERE.parent
WORK = ROOT / "build" / "site-work"
# Those of programs/ that need no input file and no missing package.
PROGRAMS = {
    "Kernels": "add rows streams threads attention quantised splitk matmul",
    "Slow in a browser": "life histogram mandelbrot",
}


def install_wheels(folder: Path) -> None:
    lock = json.loads((HERE / "node_modules/pyodide/pyodide-lock.json").read_text("utf-8"))["info"]
    options = ["--platform", f"pyemscripten_{lock['abi_version']}_wasm32"]
    options += ["--python-version", lock["python"], "--only-binary", ":all:", "--no-deps"]
    options += ["--ignore-requires-python"]  # or pip holds the wheels to this Python
    stamp, wanted = (
        folder.with_suffix(".txt"),
        f"{options}{(HERE / 'requirements.txt').read_text()}",
    )
    if stamp.exists() and stamp.read_text() == wanted:
        return
    shutil.rmtree(folder, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder]
    subprocess.run([*pip, *options, "--requirement", HERE / "requirements.txt"], check=True)
    stamp.write_text(wanted)


def copy_package(folder: Path) -> None:
    """As the wheel has it, less the examples and the course."""
    shutil.rmtree(folder, ignore_errors=True)
    copy = partial(shutil.copytree, ignore=shutil.ignore_patterns("__pycache__"))
    copy(ROOT / "tilebasic", folder / "tilebasic")
    for name in ("grammar", "stdlib"):
        copy(ROOT / name, folder / "tilebasic" / "data" / name)


def copy_course(course: Course, folder: Path) -> None:
    """Anyone can read a site's files. So only lessons go, and homework goes without its answers."""
    is_homework = any(x in lesson for lesson in course.lessons for x in ("Points", "Hidden"))
    if is_homework and not course.is_published:
        publish(course, folder, lambda: None)
        print("The course has points or hidden cases, so its solutions are left out.")
        return
    names = {MANIFEST}
    for lesson in course.lessons:
        headings = [x for x in ("Check", "Picture", "Solution") if x in lesson]
        names |= {lesson.path.name, *imports_of(lesson, headings, course.folder)}
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(course.folder / name, folder / name)


def examples() -> list[dict[str, str]]:
    own = sorted((HERE / "examples").glob("*.tbas"))
    found = [("Start here", path.name.partition("-")[2], path) for path in own]
    for group, stems in PROGRAMS.items():
        found += ((group, f"{x}.tbas", ROOT / "programs" / f"{x}.tbas") for x in stems.split())
    return [{"group": g, "name": name, "text": path.read_text("utf-8")} for g, name, path in found]


def build(course: Course, site: Path) -> None:
    if site.exists() and any(site.iterdir()) and not (site / "service-worker.js").exists():
        raise TileBasicError(f"{site} is not empty", hint="name a new folder, or an earlier build")
    WORK.mkdir(parents=True, exist_ok=True)
    install_wheels(WORK / "wheels")
    copy_package(WORK / "package")
    with tempfile.TemporaryDirectory() as name:
        copy_course(course, folder := Path(name) / "course")
        content = content_of(Course(folder)) | {"examples": examples()}
        (Path(name) / "content.json").write_text(json.dumps(content), "utf-8")
        bundle = ["node", "--import", "tsx", "tools/bundle.ts", WORK, name, site.resolve()]
        subprocess.run(bundle, cwd=HERE, check=True)
    size = sum(path.stat().st_size for path in site.rglob("*") if path.is_file())
    print(f"The playground is in {site}: {size / 1e6:.1f} MB.")


def serve(site: Path, port: int) -> None:
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        print(f"It is at http://localhost:{server.server_port}/ until Ctrl-C.", flush=True)
        server.serve_forever()


def main() -> int:
    parser = argparse.ArgumentParser(description="Builds the playground as a static site.")
    parser.add_argument("--course", help="a folder of lessons, in place of the shipped course")
    parser.add_argument("--site", type=Path, default=os.path.relpath(ROOT / "build" / "site"))
    parser.add_argument("--serve", type=int, metavar="PORT", help="then serve it on this machine")
    arguments = parser.parse_args()
    try:
        build(Course(arguments.course), arguments.site)
        if arguments.serve is not None:
            serve(arguments.site, arguments.serve)
    except subprocess.CalledProcessError as failure:
        return failure.returncode
    except (TileBasicError, OSError) as error:
        print(TileBasicError.of(error), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
