"""Loading a table of a million rows. NumPy's reader always gets the clean one."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cpu.cases import OURS, Rivals, Setting, _normal, race
from tilebasic.formats.array_files import load_array

_ROWS = 1_000_000


def load(respell: Callable[[str], str], setting: Setting) -> Rivals:
    values = np.round(_normal(_ROWS, 3).astype(float) * 100, 4)
    values[::100, 1] = np.nan
    text = "x,y,z\n" + "".join(f"{x},{y},{z}\n" for x, y, z in values.tolist())
    folder = tempfile.TemporaryDirectory()  # it lasts as long as the rivals do
    Path(folder.name, "clean.csv").write_text(text, "utf-8")
    Path(folder.name, "ours.csv").write_text(respell(text), "utf-8")

    def ours() -> np.ndarray:
        return load_array(f"{folder.name}/ours.csv")

    np.testing.assert_array_equal(ours(), values)
    return {
        OURS: ours,
        "loadtxt": lambda: np.loadtxt(f"{folder.name}/clean.csv", delimiter=",", skiprows=1),
    }


def _as_a_spreadsheet(text: str) -> str:
    return text.replace(",", ";").replace(".", ",").replace("nan", "").replace("\n", "\r\n")


for _name, _respell in (("table", str), ("table-messy", _as_a_spreadsheet)):
    race(_name, 24 * _ROWS, "GB/s", "floor 0.5")(partial(load, _respell))
