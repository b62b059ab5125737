"""The statement, what it refuses, and the files that it writes."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilebasic as tb
from benchmarks.kernels import PROGRAMS, program
from tests.command import error_of, output_of
from tests.export.helpers import Exported, needs_c
from tilebasic.devices.cuda.discovery import why_no_gpu

TWICE = """
KERNEL Twice(X(N), OUT Y(N), int% = 2, stream = 1)
  TILE X(64), Y(64) : Y(BID) = int% * X(BID) * stream
END KERNEL
"""
TWO_EXPORTS = """
#include <stdlib.h>
#include "out/first.h"
#include "out/second.h"
int main(void) {
  float *data = (float *)calloc(8, sizeof(float));
  int64_t four = 4;
  DLTensor x = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &four, 0, 0}, y = x;
  y.byte_offset = 16;
  data[1] = 1;
  if (first(&x, &y, 3, 0.5, 0) || second(&y, &x, 0)) return 1;
  return data[1] != 3 || *first_error() || !second(&x, 0, 0) || !*second_error();
}
"""


@needs_c
@pytest.mark.parametrize("language", ["c", "c++"])
def test_two_exports_link_into_one_program(language):
    exports = 'EXPORT Twice(ONES(4), 2, 1.5) TO "out/first" : EXPORT Twice(ONES(4)) TO "out/second"'
    assert output_of(TWICE + exports, "--device", "cpu") == ""
    Path("main.c").write_text(TWO_EXPORTS)
    flags = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-pthread", "-x", language]
    subprocess.run(
        ["cc", *flags, "main.c", "-x", "none", "out/first.o", "out/second.o"], check=True
    )
    subprocess.run(["./a.out"], check=True)
    public = subprocess.check_output(["nm", "-g", "--defined-only", "out/first.o"], text=True)
    assert [x for x in public.split()[2::3] if "team" not in x] == ["first", "first_error"]


@needs_c
def test_the_header_takes_the_real_dlpack_before_or_after_it(tmp_path):
    import torch

    tb.compile(TWICE, "cpu").Twice.export(np.ones(4, "f"), to=tmp_path / "twice")
    folder = Path(torch.__file__).parent / "include" / "ATen"
    for order in ('"twice.h"\n#include "dlpack.h"', '"dlpack.h"\n#include "twice.h"'):
        (tmp_path / "use.c").write_text(f"#include {order}\nDLManagedTensor whole;\n")
        subprocess.run(["cc", "-fsyntax-only", f"-I{folder}", tmp_path / "use.c"], check=True)


@needs_c
@pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")
def test_a_gpus_export_needs_no_gpu_until_it_is_called(tmp_path):
    from tests.export.helpers import tensor

    output_of(TWICE + f'EXPORT Twice(ONES(4)) TO "{tmp_path}/twice"', "--arch", "sm_90a")
    tb.sync()
    assert b".target sm_90a" in (tmp_path / "twice.o").read_bytes()
    x, y = (tensor(row, device_type=2) for row in np.ones((2, 4), "f"))
    status, message = Exported(tmp_path / "twice").attempt(x, y)
    assert status == 3 and "driver" in message


def test_an_export_for_arm(tmp_path):
    tb.compile(TWICE, "cpu").Twice.export(np.ones(4, "f"), to=tmp_path / "twice", arch="neon")
    header = (tmp_path / "twice.o").read_bytes()[:20]
    assert header[:4] == b"\x7fELF" and header[18] == 183  # EM_AARCH64


KERNEL = "KERNEL K(OUT Y(N), s AS F16 = 1)\nGRID 1\n{}\nEND KERNEL\nY = ONES(4)\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (KERNEL.format("PRINT 1") + 'EXPORT K(Y) TO "k"', ":3:1: error: a PRINT cannot be"),
        (
            "THREAD KERNEL T(OUT Y(4))\nGRID 1 : THREADS 4 : Y[TID] = 1\nEND KERNEL\n"
            'EXPORT T() TO "k"',
            "a thread kernel cannot be exported for a CPU",
        ),
        (
            TWICE
            + "FUNCTION F(X)\nY = Twice(X)\nIF Y[0] THEN RETURN Y\nRETURN X\n"
            + 'END FUNCTION\nEXPORT F(ONES(4)) TO "k"',
            ":7:4: error: this needs an array's elements",
        ),
        (
            TWICE + 'SUB S(X)\nY = Twice(X)\nPRINT 1\nEND SUB\nEXPORT S(ONES(4)) TO "k"',
            ":7:1: error: this cannot be exported",
        ),
        (TWICE + 'EXPORT Twice(ONES(4)) TO "k.o"', '"k.o" cannot be the name of a C function'),
        (TWICE + 'EXPORT Twice(ONES(4)) TO "double"', "C already has a meaning for double"),
        (TWICE + 'EXPORT Twice(ONES(4)) TO "std"', "C already has a meaning for std"),
        (TWICE + 'EXPORT Twice(ONES(4)) TO "main.tbas/k"', "cannot write main.tbas/k"),
        (TWICE + 'EXPORT Twice(ONES(4, 4)) TO "k"', "Twice needs 1 axis in X"),
        ('EXPORT SUM(ONES(4)) TO "k"', "EXPORT needs a KERNEL"),
    ],
)
def test_what_cannot_be_exported(text, complaint):
    assert complaint in error_of(text, "--device", "cpu") and not list(Path().glob("k.*"))


def test_export_is_still_a_name():
    text = "SUB Export(x) : PRINT x : END SUB\n"
    text += "FUNCTION F(export)\nexport += 1 : RETURN export\nEND FUNCTION\n"
    assert output_of(text + "Export(F(1))") == "2\n"


@needs_c
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
@pytest.mark.devices("cpu", "gpu")
def test_the_c_program_gives_pythons_bits(device, tmp_path):
    options = [f"-DTILEBASIC={sys.executable};-m;tilebasic"]
    options += [f"-DARCH={device.target.arch}"] if device.name == "gpu" else []
    subprocess.run(["cmake", "-S", PROGRAMS / "c", "-B", tmp_path, *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    subprocess.run([tmp_path / "main", "301", "72", "260", tmp_path / "product"], check=True)
    a, b = (
        (np.arange(m * n).reshape(m, n) % 101 - 50).astype("f") / 7
        for m, n in ((301, 72), (72, 260))
    )
    product = np.fromfile(tmp_path / "product", "f").reshape(301, 260)
    np.testing.assert_allclose(product, a @ b, rtol=1e-4, atol=1e-2)
    np.testing.assert_array_equal(product, program("matmul", device).Multiply(a, b))
