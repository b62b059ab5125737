"""Packages the VS Code extension as dist/tilebasic-VERSION.vsix. It needs Node's npm.

The extension's colours and indentation are generated, from the grammar and the built-ins.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tilebasic import __version__
from tilebasic.editors.textmate import grammar, language

HERE = Path(__file__).parent
VSCE = "@vscode/vsce@3"


def assemble(folder: Path) -> None:
    manifest = json.loads((HERE / "package.json").read_text("utf-8")) | {"version": __version__}
    for name, content in (("package", manifest), ("grammar", grammar()), ("language", language())):
        (folder / f"{name}.json").write_text(json.dumps(content, indent=2), "utf-8")
    shutil.copy(HERE / "extension.js", folder)


def main() -> None:
    npm = shutil.which("npm") or sys.exit("packaging the extension needs Node's npm")
    package = HERE.resolve().parent / "dist" / f"tilebasic-{__version__}.vsix"
    package.parent.mkdir(exist_ok=True)
    vsce = ["vsce", "package", "--allow-missing-repository", "--skip-license", "--out", package]
    with tempfile.TemporaryDirectory() as folder:
        assemble(Path(folder))
        for step in (
            ["install", "--no-package-lock"],
            ["exec", "-y", f"--package={VSCE}", "--", *vsce],
        ):
            if status := subprocess.run([npm, *step], cwd=folder, check=False).returncode:
                sys.exit(status)


if __name__ == "__main__":
    main()
