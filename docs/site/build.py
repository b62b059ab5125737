"""Builds the manual as a web site in build/docs, and fails on a broken link or anchor.

The pages are plain Markdown, whose links work in a checkout. So that they work on the site too, the
pages are copied to one folder as they lie in the repository. The README becomes the front page,
the links under its "Manual" heading become the sidebar, and each source file or folder that a page
links to becomes a page that lists it.
"""

import re
import shutil
import sys
from pathlib import Path

from sphinx.cmd.build import build_main

ROOT = Path(__file__).resolve().parents[2]
_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")  # the path of a relative link
_CODE_OR_LINK = re.compile(rf"(?ms)^```.*?^```$|`[^`\n]*`|(?P<path>{_LINK.pattern})")
_LANGUAGES = {".tbas": "basic", ".bas": "basic", ".py": "python", ".md": "markdown"}


def stage(root: Path, staged: Path) -> None:
    pages = [*root.glob("*.md"), *root.glob("docs/*.md")]
    for page in pages:
        text = _with_site_links(page, pages, root, staged)
        if page.name == "README.md":
            manual = _LINK.findall(text.partition("\n## Manual\n")[2])
            entries = "\n".join(dict.fromkeys(manual))
            _write(staged / "index.md", f"{text}\n```{{toctree}}\n:hidden:\n{entries}\n```\n")
        else:
            _write(staged / page.relative_to(root), text)
    shutil.copytree(root / "docs" / "images", staged / "docs" / "images")


def _with_site_links(page: Path, pages: list[Path], root: Path, staged: Path) -> str:
    def replace(found: re.Match[str]) -> str:
        if not found["path"]:
            return found[0]
        target = (page.parent / found["path"]).resolve()
        if target == root / "README.md":
            return found[0].replace("README.md", "index.md")
        if target in pages or target.suffix == ".png" or not target.exists():
            return found[0]  # Sphinx reports what is missing
        name = target.relative_to(root).as_posix()
        _write(staged / "source" / f"{name}.md", _listing(name, target))
        return f"/source/{name}.md"

    return _CODE_OR_LINK.sub(replace, page.read_text("utf-8"))


def _listing(name: str, path: Path) -> str:
    if path.is_dir():
        code = "".join(f"{file.name}\n" for file in sorted(path.glob("*.*")))
    else:
        code = path.read_text("utf-8")
    language = _LANGUAGES.get(path.suffix, "text")
    return f"---\norphan: true\nnosearch: true\n---\n# `{name}`\n\n````{language}\n{code}````\n"


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def main() -> int:
    staged, site = ROOT / "build" / "docs-source", ROOT / "build" / "docs"
    for folder in (staged, site):
        shutil.rmtree(folder, ignore_errors=True)
    stage(ROOT, staged)
    options = ["--quiet", "--fail-on-warning", "--conf-dir", str(Path(__file__).parent)]
    status = build_main(
        [*options, "--doctree-dir", str(staged / ".doctrees"), str(staged), str(site)]
    )
    if status == 0:
        print(f"The manual is at {(site / 'index.html').as_uri()}")
    return status


if __name__ == "__main__":
    sys.exit(main())
