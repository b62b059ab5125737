"""The Python API, with the real array libraries."""

import gc
import io
import re
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import tilebasic as tb
from tests.kernels.helpers import TYPES
from tests.runtime.separate import Separate
from tilebasic.devices.cuda.discovery import why_no_gpu
from tilebasic.runtime import dlpack
from tilebasic.runtime.libraries import as_numpy

ROOT = Path(__file__).parent.parent
SOURCE = """
PRINT "never run"

KERNEL Copy(X(), OUT Y LIKE X)
  TILE X(64), Y(64)
  Y(BID) = X(BID)
END KERNEL

KERNEL Apply(X(N), OUT Y(N) AS T, OUT Z(N), CONST F = Square, CONST T = F32, shift = 0)
  TILE X(8), Y(8), Z(8)
  Y(BID) = F(X(BID)) + shift : Z(BID) = -X(BID)
  ASSERT ALL(X(BID) <> 13), "unlucky"
END KERNEL

FUNCTION Square(x)
  RETURN x * x
END FUNCTION

FUNCTION Negative(x)
  RETURN -x
END FUNCTION

FUNCTION Parts(X)
  VIEW Back = X[SIZE(X) - 1 TO 0 STEP -1]
  RETURN Copy(X), Back, X + 1, SIZE(X)
END FUNCTION

SUB Mark(X, value = 9)
  Copy(X[1 TO 2], X[3 TO 4])
  X[0] = value
END SUB
"""
ONE_KERNEL = "INPUT N, A()\nDIM A(N), B(N)\nTILE A(4), B(4)\nB(BID) = A(BID) + 1\nOUTPUT B"

either_memory = pytest.mark.parametrize("where", ["reference", Separate()], ids=["shared", "own"])


@pytest.fixture(scope="module")
def kernels():
    return tb.compile(SOURCE, "reference")


class OnlyDLPack:
    """A producer from before DLPack 1."""

    def __init__(self, array, device=(1, 0)):
        self.array, self.device = array, device

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.device


@either_memory
def test_every_type_goes_in_and_comes_out(where):
    copy = tb.compile(SOURCE, where).Copy
    for dtype in TYPES.values():
        array = np.float32([[0, 1, 2], [3, 4, 6]]).astype(dtype).T
        result = copy(array)
        assert (type(result), result.dtype, result.strides) == (np.ndarray, dtype, array.strides)
        assert result.tolist() == array.tolist()
        tensor = torch.tensor([[0, 1, 2], [3, 4, 6]]).to(getattr(torch, dtype.name)).T
        result = copy(tensor)
        assert (type(result), result.dtype, result.stride()) == (torch.Tensor, tensor.dtype, (1, 3))
        assert result.float().tolist() == tensor.float().tolist()


@either_memory
@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_functions_and_subs(where, convert):
    kernels, x = tb.compile(SOURCE, where), convert([1.0, 2, 3, 4, 5])
    *arrays, size = kernels.Parts(x)
    assert kernels.Mark(x, VALUE=7) is None
    assert x.tolist() == [7, 2, 3, 2, 3]
    assert [a.tolist() for a in arrays] == [[1, 2, 3, 4, 5], [5, 4, 3, 2, 1], [2, 3, 4, 5, 6]]
    assert {type(array) for array in arrays} == {type(x)}
    assert (size, kernels.square(7), kernels.Square(convert(1.5))) == (5, 49, 2.25)


@pytest.mark.parametrize(("convert", "half"), [(np.array, np.float16), (torch.tensor, torch.half)])
def test_outputs_constants_and_functions_as_arguments(kernels, convert, half):
    x, y = convert([1, 2]), convert(np.zeros(2, np.float32))
    assert [a.tolist() for a in kernels.Apply(x)] == [[1, 4], [-1, -2]]
    assert kernels.Apply(x, F=kernels.Negative, T=half)[0].dtype == half
    assert kernels.Apply(x, Y=y, f=kernels.Negative, shift=np.float32(0.5)).tolist() == [-1, -2]
    assert y.tolist() == [-0.5, -1.5]
    assert kernels.Apply(x, y, x, shift=convert(10)) is None
    assert (y.tolist(), x.tolist()) == ([11, 14], [-1, -2])


@either_memory
def test_arguments_of_different_types_on_the_same_memory(where):
    source = """
    KERNEL Peek(Bits(2), OUT X(2), OUT Seen(2))
      GRID 1
      X[_] = 1
      Seen[_] = Bits[_]
    END KERNEL
    """
    x = np.zeros(2, np.float32)
    assert tb.compile(source, where).Peek(x.view(np.int32), x).tolist() == [0x3F800000] * 2


@either_memory
def test_storage_reaches_nothing_before_or_after_an_argument(where):
    wipe = tb.compile("SUB Wipe(X)\nVIEW All = STORAGE(X)\nAll[_] = 0\nEND SUB", where).Wipe
    memory = torch.ones(8)
    wipe(memory[3:5])
    assert memory.tolist() == [1, 1, 1, 0, 0, 1, 1, 1]


@either_memory
def test_storage_reaches_nothing_around_arguments_that_overlap(where):
    source = "SUB Wipe(X, Other)\nVIEW All = STORAGE(X)\nAll[_] = 0\nEND SUB"
    memory = np.ones(24, np.uint8)
    other = memory[8:].view(np.float64)
    other.flags.writeable = False
    tb.compile(source, where).Wipe(memory[9:4:-1], other)
    assert memory.tolist() == [1] * 5 + [0] * 5 + [1] * 14


def test_a_read_only_argument_is_not_copied_back_with_one_that_it_overlaps():
    device, memory = Separate(), np.arange(3, dtype=np.float32)
    source = memory[:2]
    source.flags.writeable = False
    tb.compile(SOURCE, device).Copy(source, memory[1:])
    assert memory.tolist() == [0, 0, 1]
    assert [size for what, size in device.memory.log if what == "download"] == [8]


def test_awkward_arrays(kernels):
    records = np.array([(1, 2.5), (3, 4.5)], "u1, f4")
    for array in (records["f1"], np.array([2.5, 4.5], ">f8"), OnlyDLPack(np.array([2.5, 4.5]))):
        assert kernels.Copy(array).tolist() == [2.5, 4.5]
    assert kernels.Copy(torch.nn.Parameter(torch.ones(2), False)).tolist() == [1, 1]
    assert torch.equal(kernels.Copy(torch.tensor(3.0)), torch.tensor(3.0))
    assert kernels.Copy(torch.arange(2).expand(2, 2)).tolist() == [[0, 1], [0, 1]]
    assert kernels.Copy(torch.arange(3).unfold(0, 2, 1)).tolist() == [[0, 1], [1, 2]]
    assert kernels.Parts(torch.ones(0))[0].shape == (0,)


def test_another_librarys_arrays_on_a_gpu():
    device, memory = Separate(), np.float32([1, 2, 3, 4, 5])
    kernels, x = tb.compile(SOURCE, device), OnlyDLPack(memory, (dlpack.CUDA, 0))
    result = kernels.Copy(x)
    assert device.memory.log == []
    assert result.__dlpack_device__() == (dlpack.CUDA, 0)
    assert as_numpy(dlpack.borrow(result, 0)).tolist() == [1, 2, 3, 4, 5]
    *parts, _ = kernels.Parts(x)
    assert [as_numpy(dlpack.borrow(part, 0))[0] for part in parts] == [1, 5, 2]
    kernels.Mark(x)
    assert memory.tolist() == [9, 2, 3, 2, 3]
    with pytest.raises(tb.TileBasicError, match="asked for is reference"):
        tb.compile(SOURCE, "reference").Copy(x)


def test_jax(kernels):
    jax = pytest.importorskip("jax")
    jnp = jax.numpy
    for dtype in (jnp.float32, jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.int8):
        x = jnp.array([[1, 2], [3, 4]], dtype)
        y = kernels.Copy(x)
        assert (type(y), y.dtype, y.tolist()) == (type(x), x.dtype, [[1, 2], [3, 4]])
    assert kernels.Apply(jnp.ones(2), T=jnp.bfloat16)[0].dtype == jnp.bfloat16
    with pytest.raises(tb.TileBasicError, match="read-only"):
        kernels.Copy(x, y)
    with pytest.raises(tb.TileBasicError, match="read-only"):
        kernels.Mark(jnp.ones(5))
    assert jax.jit(lambda x: jax.pure_callback(kernels.Copy, x, x))(x).tolist() == x.tolist()
    x.delete()
    with pytest.raises(tb.TileBasicError, match="will not share"):
        kernels.Copy(x)


@either_memory
@pytest.mark.parametrize(
    ("dtype", "fits", "does_not"), [("I64", -7, 5 * 10**9), ("U64", 7, 2**32), ("F64", 0.5, 0.1)]
)
def test_jax_is_never_given_a_result_that_it_would_cut(where, dtype, fits, does_not):
    jax = pytest.importorskip("jax")
    source = f"KERNEL Fill(X(N), OUT Y(N) AS {dtype}, v)\nGRID N\nY[BID] = v\nEND KERNEL"
    fill, x = tb.compile(source, where).Fill, jax.numpy.ones(2)
    assert fill(x, fits).tolist() == [fits] * 2
    with pytest.raises(tb.TileBasicError, match=r"Fill.*jax_enable_x64"):
        fill(x, does_not)
    with jax.enable_x64():
        assert fill(x, does_not).tolist() == [does_not] * 2


def test_a_result_is_on_the_same_one_of_jaxs_cpus():
    pytest.importorskip("jax")
    script = """
import jax, tilebasic as tb
jax.config.update("jax_num_cpu_devices", 2)
x = jax.device_put(jax.numpy.ones(2), jax.devices("cpu")[1])
assert (tb.compile("FUNCTION F(X)\\nRETURN 2 * X\\nEND FUNCTION").F(x) + x).tolist() == [3, 3]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_no_array_is_copied_on_the_way_in_or_out(monkeypatch):
    jnp, pointers = pytest.importorskip("jax.numpy"), []
    copy = tb.compile(SOURCE, "reference").Copy

    def watched(self, arrays, scalars, stream):
        pointers[:] = [array.pointer for array in arrays]

    monkeypatch.setattr("tilebasic.devices.reference.device._Interpreted.launch", watched)
    for x in (np.ones(99, np.float32), torch.ones(99), jnp.ones(99)):
        y = copy(x)
        assert pointers == [np.from_dlpack(array).ctypes.data for array in (x, y)]


def test_a_result_refuses_what_dlpack_lets_it_refuse():
    memory = np.ones(3)
    result = dlpack.Exported(dlpack.borrow(memory, None), None)
    assert np.shares_memory(np.from_dlpack(result, device="cpu", copy=False), memory)
    for wish in ({"copy": True}, {"dl_device": (dlpack.CUDA, 0)}):
        with pytest.raises(BufferError):
            result.__dlpack__(**wish)


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack, torch.from_numpy])
def test_a_call_keeps_no_hold_on_its_arguments(kernels, wrap):
    array = np.ones(3)
    kernels.Copy(wrap(array))
    alive = weakref.ref(array)
    gc.disable()  # memory must not wait for the cycle collector
    try:
        del array
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda k: k.Copy(), "X"),
        (lambda k: k.Copy(np.ones(2), np.ones(2), 3), "argument"),
        (lambda k: k.Copy([1, 2]), "Python list"),
        (lambda k: k.Copy(None), "needs an array for X, not NONE"),
        (lambda k: k.Copy(np.ones(2, complex)), "complex128"),
        (lambda k: k.Copy(np.ma.array([1, 2], mask=[0, 1])), "mask"),
        (
            lambda k: k.Copy(np.ma.array([1, 2]).view(type("Mine", (np.ma.MaskedArray,), {}))),
            "mask",
        ),
        (lambda k: k.Copy(torch.ones(2, dtype=torch.complex64)), "complex64"),
        (lambda k: k.Copy(torch.ones(2, device="meta")), "meta"),
        (lambda k: k.Copy(torch.eye(2).to_sparse()), "dense"),
        (lambda k: k.Copy(torch.nn.LazyLinear(2).weight), "uninitialised"),
        (lambda k: k.Copy(np.ones((1,) * 9)), "8 axes"),
        (lambda k: k.Copy(np.ones(2), OnlyDLPack(None, (2, 0))), "the CPU and GPU 0"),
        (lambda k: k.Copy(OnlyDLPack(None, (8, 0))), "cannot use"),
        (lambda k: k.Apply(torch.ones(2), torch.ones(3)), "N"),
        (lambda k: k.Apply(torch.ones(2), shift=1, SHIFT=2), "twice"),
        (lambda k: k.Apply(np.ones(2), shift=2**70), "does not fit"),
        (lambda k: k.Apply(np.ones(2), shift="a"), "shift"),
        (lambda k: k.Apply(np.ones(2), nothing=1), "(?i)nothing"),
        (lambda k: k.Apply(torch.tensor([13])), "unlucky"),
        (lambda k: k.Aply, "did you mean Apply"),
        (lambda k: k(X=1), "not a one-kernel program"),
        (lambda k: tb.compile("", "tpu"), "no device called 'tpu'"),
        (lambda k: tb.compile(Path("a.tbas")), "source text"),
        (lambda k: tb.compile("KERNEL K()\nGRID 1\nPRINT x\nEND KERNEL"), "x"),
        (lambda k: tb.load("missing.tbas"), "missing.tbas"),
        (lambda k: tb.load(3), "path"),
        (lambda k: tb.load(SOURCE), "compile takes source text"),
        (lambda k: tb.load("a\0b"), "not a file's path"),
        (lambda k: tb.run(ROOT / "programs" / "matmul.tbas", inputs=[1]), "by name"),
        (lambda k: k.Copy([np.ones(2)]), "needs an array for X, not a tuple"),
        (lambda k: tb.compile(ONE_KERNEL)(A=np.ones(2), N=np.ones(3)), "N is given as an? "),
    ],
)
def test_mistakes(kernels, call, cause):
    with pytest.raises(tb.TileBasicError, match=cause):
        call(kernels)


def test_a_missing_gpu_is_an_error():
    if why_no_gpu() is None:
        pytest.skip("there is a GPU")
    with pytest.raises(tb.TileBasicError, match="cpu device"):
        tb.compile("", "gpu")


def test_names(kernels):
    assert dir(kernels) == ["Apply", "Copy", "Mark", "Negative", "Parts", "Square"]
    assert not hasattr(kernels, "Missing")


def test_run_returns_the_variables(tmp_path):
    path = tmp_path / "program.tbas"
    path.write_text('INPUT Count, Row()\nTotal = SUM(Row) * count\nname$ = "x"\nTwice = 2 * row')
    variables = tb.run(path, inputs={"count": 3, "Row": np.float32([1, 2])})
    assert list(variables) == ["Count", "Row", "Total", "name$", "Twice"]
    assert (variables["TOTAL"], variables.get("Name$"), "twice" in variables) == (9, "x", True)
    assert variables["Twice"].tolist() == [2, 4]


def test_a_missing_input_says_how_python_gives_one(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    Path("ask.tbas").write_text("SUB Ask\nINPUT Name$\nEND SUB\nAsk")
    with pytest.raises(tb.TileBasicError, match="no input for Name") as in_a_run:
        tb.run("ask.tbas")
    with pytest.raises(tb.TileBasicError, match="no input for Name") as in_a_call:
        tb.load("ask.tbas").Ask()
    assert in_a_run.value.hint == 'give it with inputs={"Name": ...}'
    assert not in_a_call.value.hint


def test_a_one_kernel_program():
    add_one = tb.compile(ONE_KERNEL, "reference")
    assert add_one(A=torch.arange(6.0)).tolist() == [1, 2, 3, 4, 5, 6]
    assert add_one(A=torch.zeros(2), N=torch.tensor(2)).tolist() == [1, 1]


def test_importing_is_light_and_never_brings_in_torch():
    script = f"""
import sys, tilebasic as tb
assert "numpy" not in sys.modules
import numpy as np
tb.compile({SOURCE!r}, "reference").Copy(np.ones(3))
assert not {{"torch", "llvmlite", "cuda", "ml_dtypes"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_the_manuals_examples():
    page = (ROOT / "docs" / "python.md").read_text()
    for name, text in re.findall(r"```basic\n' (\S+)\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(text)
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) >= 3
    exec("".join(examples), {})


def test_a_kernels_constant_is_read_from_its_file_at_the_load():
    text = 'CONST C = SIZE(LOADARRAY("a.npy"))\nKERNEL K(OUT Y(1))\nGRID 1 : Y[0] = C\nEND KERNEL'
    np.save("a.npy", np.ones(3))
    kernels, y = tb.compile(text, device="reference"), np.zeros(1)
    Path("a.npy").unlink()
    kernels.K(y)
    assert y == [3]
