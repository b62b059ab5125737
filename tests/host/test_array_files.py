import os
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from tests.command import error_of, output_of

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


def copied(source, target="out.npy", name=""):
    output_of(
        f'SAVEARRAY("{target}", LOADARRAY("{source}"{name and f", {name!r}"}))'.replace("'", '"')
    )
    return np.load(target) if target.endswith(".npy") else None


@pytest.mark.parametrize(
    "array",
    [GRID, np.asfortranarray(GRID), GRID.astype(">f8"), GRID > 4, GRID[:0], np.float16(2)],
    ids=["plain", "fortran", "big-endian", "bool", "empty", "scalar"],
)
def test_npy_and_npz(array):
    np.save("a.npy", array)
    np.savez_compressed("a.npz", other=np.zeros(1), wanted=array)
    for result in copied("a.npy"), copied("a.npz", name="wanted"):
        np.testing.assert_array_equal(result, array.astype(array.dtype.name), strict=True)


def test_a_view_is_saved_as_its_elements():
    np.save("a.npy", GRID)
    saves = (f'SAVEARRAY("b.{kind}", TRANSPOSE(A))' for kind in ("npz", "safetensors"))
    output_of('A = LOADARRAY("a.npy") : ' + " : ".join(saves))
    np.testing.assert_array_equal(np.load("b.npz")["array"], GRID.T)
    np.testing.assert_array_equal(safetensors.numpy.load_file("b.safetensors")["array"], GRID.T)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int64"])
def test_safetensors_keeps_each_type(name):
    torch = pytest.importorskip("torch")  # which the run on the lowest versions lacks
    import safetensors.torch

    dtype = getattr(torch, name)
    tensor = torch.from_numpy(GRID).to(dtype)
    safetensors.torch.save_file({"a": torch.ones(3), "b": tensor}, "a.safetensors")
    copied("a.safetensors", "b.safetensors", "b")
    [result] = safetensors.torch.load_file("b.safetensors").values()
    assert result.dtype == dtype
    assert result.float().tolist() == copied("b.safetensors").tolist() == tensor.float().tolist()


@pytest.mark.parametrize(
    "array", [GRID[:0], np.array(2.5), GRID > 4], ids=["empty", "scalar", "bool"]
)
def test_safetensors_with_metadata(array):
    safetensors.numpy.save_file({"a": array}, "a.safetensors", metadata={"format": "np"})
    copied("a.safetensors", "b.safetensors")
    result = safetensors.numpy.load_file("b.safetensors")["array"]
    np.testing.assert_array_equal(result, array, strict=True)


def test_one_tensor_is_loaded_without_the_rest():
    safetensors.numpy.save_file({"big": np.zeros(1 << 22), "small": GRID}, "a.safetensors")
    copied("a.safetensors", name="small")
    tracemalloc.start()
    try:
        np.testing.assert_array_equal(copied("a.safetensors", name="small"), GRID)
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (5, 7, 4)])
def test_png(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    Image.fromarray(pixels).save("a.PNG")
    np.testing.assert_array_equal(copied("a.PNG"), pixels, strict=True)
    copied("out.npy", "b.png")
    np.testing.assert_array_equal(np.array(Image.open("b.png")), pixels)


def test_png_with_a_palette_or_sixteen_bits():
    Image.new("RGB", (2, 1), (255, 0, 0)).convert("P").save("palette.png")
    Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16)).save("deep.png")
    assert copied("palette.png").tolist() == [[[255, 0, 0]] * 2]
    assert copied("deep.png").tolist() == [[0, 0x8000, 0xFFFF]]


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "clear", "expected"),
    [
        (1, 0, "80", "0001", [[255, 255, 255, 0], [0, 0, 0, 255]]),
        (2, 0, "60", "0001", [[85, 85, 85, 0], [170, 170, 170, 255]]),
        (4, 0, "f1", "000f", [[255, 255, 255, 0], [17, 17, 17, 255]]),
        (8, 0, "0708", "0007", [[7, 7, 7, 0], [8, 8, 8, 255]]),
        (16, 0, "0701 0702", "0701", [[0x701] * 3 + [0], [0x702] * 3 + [0xFFFF]]),
        (16, 4, "07010802 09030a04", "", [[0x701] * 3 + [0x802], [0x903] * 3 + [0xA04]]),
        (8, 2, "010203 010204", "000100020003", [[1, 2, 3, 0], [1, 2, 4, 255]]),
        (16, 2, "000100020003 000100020004", "000100020003", [[1, 2, 3, 0], [1, 2, 4, 0xFFFF]]),
        (16, 6, "0102" * 4 + "0304" * 4, "", [[0x102] * 4, [0x304] * 4]),
        (8, 3, "0001", "80", [[1, 2, 3, 128], [4, 5, 6, 255]]),
        (8, 4, "0780 08ff", "", [[7, 7, 7, 128], [8, 8, 8, 255]]),
    ],
)
def test_png_transparency_at_each_depth(depth, colour_type, row, clear, expected):
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", 2, 1, depth, colour_type),
        b"PLTE": bytes([1, 2, 3, 4, 5, 6]) if colour_type == 3 else None,
        b"tRNS": bytes.fromhex(clear) or None,
        b"IDAT": zlib.compress(bytes.fromhex("00" + row)),
        b"IEND": b"",
    }
    with open("a.png", "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for kind, data in chunks.items():
            if data is not None:
                file.write(len(data).to_bytes(4) + kind + data)
                file.write(zlib.crc32(kind + data).to_bytes(4))
    expected = np.array([expected], np.uint16 if depth == 16 else np.uint8)
    np.testing.assert_array_equal(copied("a.png"), expected, strict=True)


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (5, 7, 4)])
def test_a_png_of_sixteen_bits_is_written(shape):
    pixels = np.random.default_rng(0).integers(0, 1 << 16, shape, np.uint16)
    np.save("a.npy", pixels)
    copied("a.npy", "a.png")
    np.testing.assert_array_equal(Image.open("a.png"), pixels >> 8 * (len(shape) > 2))
    np.testing.assert_array_equal(copied("a.png"), pixels, strict=True)


def test_a_png_may_have_more_pixels_than_pillow_allows(monkeypatch):
    Image.new("L", (64, 64), 7).save("a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    monkeypatch.setattr("tilebasic.formats.png.CHUNK_BYTES", 500)
    assert (copied("a.png") == np.full((64, 64), 7)).all()


@pytest.mark.parametrize("kind", ["npy", "npz", "safetensors", "png"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.7])
def test_a_truncated_file_is_refused(kind, kept):
    output_of(f'SAVEARRAY("a.{kind}", U8(RAND(30, 30) * 255))')
    os.truncate(f"a.{kind}", int(os.path.getsize(f"a.{kind}") * kept))
    assert f"a.{kind} is damaged" in error_of(f'A = LOADARRAY("a.{kind}")')


def test_files_that_hold_no_array_of_numbers():
    np.save("pickle.npy", np.array([{}]))
    np.save("complex.npy", np.zeros(2, complex))
    np.savez("two.npz", weight=GRID, bias=GRID)
    assert "not a .npy file of numbers" in error_of('A = LOADARRAY("pickle.npy")')
    assert "complex128" in error_of('A = LOADARRAY("complex.npy")')
    assert "holds 2 arrays" in error_of('A = LOADARRAY("two.npz")')
    assert "it has weight" in error_of('A = LOADARRAY("two.npz", "wieght")')
    assert "cannot read none.npy" in error_of('A = LOADARRAY("none.npy")')
    assert ".npy, .npz" in error_of('A = LOADARRAY("a.xlsx")')


@pytest.mark.parametrize("kind", ["npy", "npz", "safetensors"])
def test_a_folder_or_a_pipe_is_refused_at_once(kind):
    os.mkdir(f"folder.{kind}")
    os.mkfifo(f"pipe.{kind}")
    assert "Is a directory" in error_of(f'A = LOADARRAY("folder.{kind}")')
    assert "it is a pipe" in error_of(f'A = LOADARRAY("pipe.{kind}")')


def test_a_integer_that_has_no_type_is_not_saved():
    assert "does not fit in I64" in error_of('SAVEARRAY("a.npy", &HFFFFFFFFFFFFFFFF)')


def test_a_failed_save_leaves_the_old_file():
    Path("a.png").write_text("old")
    assert "cast it with U8" in error_of('SAVEARRAY("a.png", ONES(2, 2))')
    assert "cannot write no/a.npy" in error_of('SAVEARRAY("no/a.npy", ONES(2))')
    assert Path("a.png").read_text() == "old"
    assert sorted(os.listdir()) == ["a.png", "main.tbas"]


ARCHIVES = {
    "npz": (lambda arrays, path: np.savez_compressed(path, **arrays), lambda p: dict(np.load(p))),
    "safetensors": (safetensors.numpy.save_file, safetensors.numpy.load_file),
}


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_keeps_its_other_arrays(kind):
    (save, load), path = ARCHIVES[kind], f"a.{kind}"
    save({"w": GRID, "odd": np.uint8([1, 2, 3]), "bias": np.ones(2)}, path)
    text = f"""INPUT W() : W = W * 2 : n = 5 : OUTPUT W, n
        SAVEARRAY("{path}", ARANGE(2)) : SAVEARRAY("{path}", F16(ONES(1)), "bias")
        PRINT LOADARRAY("{path}")"""
    ports = "--input", f"W={path}", "--output", f"W={path}", "--output", f"n={path}"
    assert output_of(text, *ports) == "0  1\n"
    expected = {"w": (2 * GRID).tolist(), "odd": [1, 2, 3], "bias": [1], "array": [0, 1], "n": 5}
    assert {name: array.tolist() for name, array in load(path).items()} == expected
    assert sorted(os.listdir()) == [path, "main.tbas"]


def test_an_archive_keeps_what_we_cannot_load():
    np.savez("a.npz", objects=np.array([{"a": 1}]))
    safetensors.numpy.save_file({"z": np.complex64([1j])}, "a.safetensors", {"format": "np"})
    output_of('SAVEARRAY("a.npz", ONES(1)) : SAVEARRAY("a.safetensors", U8(ONES(3)))')
    assert np.load("a.npz", allow_pickle=True)["objects"].tolist() == [{"a": 1}]
    with safetensors.safe_open("a.safetensors", "numpy") as file:
        assert (file.metadata(), file.get_tensor("z").tolist()) == ({"format": "np"}, [1j])


@pytest.mark.parametrize("kind", ARCHIVES)
def test_a_damaged_archive_is_left_but_an_empty_file_is_replaced(kind):
    text, path = f'SAVEARRAY("a.{kind}", ONES(99))', Path(f"a.{kind}")
    path.touch()
    output_of(text)
    os.truncate(path, 200)
    assert "could not be kept" in error_of(text) and path.stat().st_size == 200


@pytest.mark.parametrize("kind", ["npy", *ARCHIVES])
def test_saving_makes_no_copy_of_the_array(kind):
    save = f'SAVEARRAY("a.{kind}", TRANSPOSE(A[_, 1 TO 2047]), "other")'
    save = save.replace(', "other"', "") if kind == "npy" else save
    output_of(f'SAVEARRAY("a.{kind}", BF16(ONES(1)))')
    tracemalloc.start()
    try:
        output_of(f"DIM A(4096, 2048) AS BF16 : {save}")
        assert tracemalloc.get_traced_memory()[1] < 1.5 * (16 << 20)
    finally:
        tracemalloc.stop()


def test_a_type_newer_than_the_library_is_not_called_damage():
    header = b'{"a": {"dtype": "F3_E1M1", "shape": [8], "data_offsets": [0, 3]}}'
    Path("a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(3))
    error = error_of('X = LOADARRAY("a.safetensors")')
    assert "F3_E1M1" in error and "upgrade safetensors" in error and "damaged" not in error
