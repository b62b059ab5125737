"""Tables in .csv and .tsv files, and the other ways in which arrays are saved by name."""

import csv
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import tilebasic as tb
from tests.command import error_of, output_of
from tilebasic.errors import TileBasicError
from tilebasic.formats.array_files import (
    array_names,
    load_array,
    load_columns,
    save_array,
    save_named,
)
from tilebasic.formats.cells import is_missing, number_in
from tilebasic.formats.table_chunks import ChunkReader
from tilebasic.formats.table_layout import find_layout

NAN = np.nan
CLEAN = "x,Größe\n1,2.5\n-3,\n1200,1234.5\n"
VALUES = np.array([[1, 2.5], [-3, NAN], [1200, 1234.5]])


@pytest.fixture(params=[8, 1 << 17], ids=["small chunks", "one chunk"])
def chunks(request, monkeypatch):
    monkeypatch.setattr("tilebasic.formats.tables.CHUNK_CHARACTERS", request.param)


def loaded(text, name=None, path="a.csv"):
    Path(path).write_bytes(text.encode() if isinstance(text, str) else text)
    return load_array(path, name)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, np.asarray(expected), strict=True)


SAVED_AS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "quotes": '"x","Größe"\n"1","2.5"\n"-3",""\n"1,200","1,234.5"\n',
    "semicolons": "x;Größe\n1;2,5\n-3;\n1.200;1.234,5\n",
    "semicolons and points": CLEAN.replace(",", ";"),
    "quoted decimal commas": 'x,Größe\n1,"2,5"\n\u22123,\n1\xa0200,"1234,5"\n',
    "stated delimiter": "sep=|\n" + CLEAN.replace(",", "|"),
    "blank rows": "\n,\n" + CLEAN.replace("\n", "\n\n,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "na": CLEAN.replace("-3,", "-3,NA"),
    "excel's na": CLEAN.replace("-3,", "-3,#N/A"),
    "title": "Sizes; all of them\n" + CLEAN,
    "padded title": "Sizes,\n2024,\n,\n" + CLEAN,
    "title with a number": "Year:,2024\n\n" + CLEAN,
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "savetxt": "# " + CLEAN,
    "spaces for commas": "x Größe\n1 2.5\n-3 nan\n1200 1234.5\n",
    "a title with commas": "Sizes, by Al, in May\n" + CLEAN,
    "comments": "# made, once, by hand\n" * 150 + "# 1,2\n" + CLEAN,
    "lines of spaces": CLEAN.replace("\n", "\n  \n"),
    "all in quotes": '"x","Größe"\n"1","2,5"\n"",""\n"-3","NA"\n"1200","1234,5"\n',
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_as_spreadsheets_save_it(chunks, way):
    assert_same(loaded(SAVED_AS[way]), VALUES)
    assert array_names("a.csv") == ("x", "Größe")
    assert_same(load_array("a.csv", "X"), [1, -3, 1200])
    assert_same(load_array("a.csv", "größe"), VALUES[:, 1])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("A title\n1,2,3\n", [[1, 2, 3]]),
        ("NA,NA\n1,\n", [[NAN, NAN], [1, NAN]]),
        ("1,\n3,4\n", [[1, NAN], [3, 4]]),
        ('x\n1\n""\n\n2\n', [[1], [NAN], [2]]),
        ("1;2,5\n", [[1, 2.5]]),
        ("a;b\n1,234;2\n", [[1.234, 2]]),
        ("a,b\n", np.zeros((0, 2), int)),
        ("9007199254740993\n", [[9007199254740993]]),
        ("99999999999999999999\n1e3\n-Inf\n", [[1e20], [1e3], [-np.inf]]),
        ("a;b\n" + "1;1.234\n" * 150 + "2;0.5\n", [[1, 1.234]] * 150 + [[2, 0.5]]),
        ("a;b\n" + "1;1.234\n" * 150 + "2;0,5\n", [[1, 1234]] * 150 + [[2, 0.5]]),
        ("a\tb\n" + "1\t1.234\n" * 150 + "2\t0,5\n", [[1, 1234]] * 150 + [[2, 0.5]]),
        (",0,1\n0,1.5,2\n1,3,4\n", [[0, 1.5, 2], [1, 3, 4]]),
        ('"a"\t"b"\n"1"\t5\t7\n"2"\t6\t8\n', [[1, 5, 7], [2, 6, 8]]),
        ("Date:,1 May\n,\n1,\n2,\n", [[1], [2]]),
        ("Report\nMay\n\n1,5;2\n", [[1.5, 2]]),
        ("Na,K\n1,2\n", [[1, 2]]),
        ("1\n18446744073709551615\n2\n", np.uint64([[1], [2**64 - 1], [2]])),
        ("-1\n2\n3\n4\n5\n18446744073709551615\n", [[-1], [2], [3], [4], [5], [2.0**64]]),
    ],
    ids=range(20),
)
def test_other_tables(chunks, text, expected):
    assert_same(loaded(text), expected)


def test_text_in_the_other_columns(chunks):
    text = 'town,2023,note\n"Bonn, DE",5,"two\nlines, 7"\nUlm,6,5" of snow\nJena,7,\n'
    assert_same(loaded(text, "2023"), [5, 6, 7])
    assert_same(loaded('ids,x\n"1,2",1.234\n , \n"1,2,3",2\n', "x"), [1.234, 2])
    assert_same(loaded('ids,x\n"1,2",1.5\n', "x"), [1.5])
    assert_same(loaded("place;x\nA,10,20;3\nB,40,50;6\n", "x"), [3, 6])
    assert_same(loaded("tags,x\na|100|b,1\nc|200|d,2\n", "x"), [1, 2])


@pytest.mark.parametrize(("delimiter", "mark"), [",.", ",,", ";,", ";.", "\t,"])
def test_the_quick_reader_agrees_with_the_careful_one(delimiter, mark):
    pieces = ["1", "12", "123", "012", "1234", ",", ",", ".", ".", " ", "\xa0", "-", "na", "e"]
    rng, count = np.random.default_rng(0), 0
    layout = find_layout([f"a{delimiter}b\n", f"1{delimiter}2\n"], delimiter)
    for size in rng.integers(0, 6, 400):
        cell = "".join(rng.choice(pieces, size))
        found = ChunkReader(layout, {0}).read(f'"{cell}"{delimiter}7\n', mark, is_certain=True)
        if found is not None:
            expected = NAN if is_missing(cell.strip()) else number_in(cell.strip(), mark)
            assert expected is not None, cell
            np.testing.assert_array_equal(found, [[expected]], cell)
            count += 1
    assert count > 100


def test_a_column_is_the_same_alone(chunks):
    assert_same(loaded("a\tb\n" + "1.234\t1\n" * 150 + "2\t0,5\n", "a"), [1234] * 150 + [2])
    assert_same(loaded('a\n1\n""\n3\n', "a", "a.tsv"), [1, NAN, 3])


@pytest.mark.parametrize("other", ["2", '"2,000.0"'])
def test_zero_keeps_its_sign(chunks, other):
    found = loaded(f"-0,{other}\n1,1\n1,1\n1,1\n0.5,1\n")
    assert np.signbit(found[:, 0]).tolist() == [True, False, False, False, False]


@pytest.mark.parametrize("text", ["Title\n7\n", "Year,2024\nRate,5\nx,y\n7,2\n", "x,\n7,2\n"])
def test_a_name_shows_which_row_is_the_header(text):
    assert_same(loaded(text.replace("Title", "Title\nx"), "X"), [7])


def test_several_columns_by_name_or_number(chunks):
    Path("a.csv").write_text('id,"Wing\n(mm)",note,mass\nA,1,x,2.5\nB,3,y,\n')
    assert_same(load_columns("a.csv", ["mass", "wing (mm)", 3]), [[2.5, 1, 2.5], [NAN, 3, NAN]])
    assert output_of('PRINT LOADARRAY("a.csv", 1); SHAPE(LOADARRAY("a.csv", (1, "MASS")))') == (
        "1  3(2, 2)\n"
    )
    assert 'LOADARRAY(path$, ("Wing\\n(mm)", "mass"))' in error_of('A = LOADARRAY("a.csv")')
    assert "there is no column 4" in error_of('A = LOADARRAY("a.csv", 4)')
    assert "has no columns" in error_of('A = LOADARRAY("a.npz", ("x", "y"))')


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("x,y\n1,2\n\n3,oops\n", None, r'line 4, column 2 \(y\): "oops" is not a number'),
        ('t,y\n"a\nb",2\nc,1_0\n', "y", "line 4, column 2"),
        ("x,y\n" + "1,2\n" * 200 + "3,12%\n", "y", "line 202, column 2"),
        ("1,oops\n2,3\n", None, "line 1, column 2"),
        ("x,y\nm,kg\n1,2\n", None, r'line 2, column 1 \(x\): "m"'),
        ("x,y\n1,2\nn,a\n3,4\n", None, "line 3, column 1"),
        ("t,y\na,1\nb,2,3\n", "y", "line 3 has a cell outside"),
        ("x,y\n1,2\n3\n", "x", "line 3 has 1 cell, but the table has 2"),
        ('y,t\n1,"a\n2,b\n', "y", "line 2 cannot be cut into cells"),
        ('x,y\n"1,234",2\n', None, '"1,234" may have a decimal mark, or a separator'),
        ("x;y\n1.234;2\n", None, '"1.234" may have a decimal mark'),
        ("x;y\n1,5;2.5\n", None, '"2.5" does not fit the decimal comma'),
        ("x\n1,5\n2,25\n", None, "or the header of one column with decimal commas"),
        ("x,x\n1,2\n", "X", '2 columns are called "x"'),
        ("x,y\n1,2\n", "z", 'a.csv: no column is called "z"'),
        ("1,2\n", "z", "it has no header"),
        ("t,y\na,1\nb,2\nTotal,3\n\n", "y", 'last row, "Total", is the sum of the others'),
        ("", None, "no header and no numbers"),
        ("t,y\na,1\nb,2\nAverage,1.5\n", "y", "is the mean of the others"),
        ("x\n1,5\n1.200,5\n", None, "or the header of one column with decimal commas"),
        ("0,1,2\n0.5,1.0,2.5\n", None, "or a header that numbers the columns"),
        ("100 200\n300 400\n", None, "may be one number or several"),
        (b"PK\x03\x04\x14\x00\x06\x00", None, "it is not text"),
    ],
    ids=range(23),
)
def test_a_table_that_cannot_be_read(chunks, text, name, message):
    with pytest.raises(TileBasicError, match=message):
        loaded(text, name)


@pytest.mark.parametrize("path", ["a.csv", "a.tsv"])
@pytest.mark.parametrize(
    "dtype", [np.float64, np.float32, np.float16, np.int64, np.uint64, np.uint8]
)
def test_a_round_trip_keeps_every_bit(chunks, path, dtype):
    array = np.frombuffer(np.random.default_rng(0).bytes(960), dtype).reshape(-1, 3).copy()
    if array.dtype.kind == "f":
        array[np.isnan(array)] = 1
        array[:2] = [NAN, -NAN, np.inf], [-0.0, 2, -np.inf]
    for part in (array, array[:, :1], array[:1]):
        save_array(path, part)
        found = load_array(path)
        assert found.dtype == (
            np.float64
            if array.dtype.kind == "f"
            else np.uint64
            if part.max() >= 2**63
            else np.int64
        )
        assert found.shape == part.shape and found.astype(dtype).tobytes() == part.tobytes()


@pytest.mark.parametrize("path", ["a.csv", "a.tsv"])
def test_a_name_stays_text(path):
    names = (
        "=1+1",
        "+x",
        "-x",
        "@x",
        "\t=x",
        "'=x",
        "'s",
        "2024",
        "NA",
        "# n",
        "sep=;",
        'a,"b";c',
        "é\nf",
    )
    save_named(path, [(name, np.arange(2) + i) for i, name in enumerate(names)])
    assert array_names(path) == names
    assert_same(load_array(path, "2024"), [7, 8])
    with open(path, encoding="utf-8-sig", newline="") as file:
        header = next(csv.reader(file, delimiter="," if path == "a.csv" else "\t"))
    assert len(header) == len(names) and not any(cell[0] in "=+-@\t" for cell in header)


def test_several_arrays_in_one_call():
    arrays = 'U8([1, 2, 3]), "n", F64([[1, 2], [3, 4], [5, 6.5]]), ("x", "y")'
    for kind in ("npz", "safetensors", "csv"):
        output_of(f'SAVEARRAY("a.{kind}", ONES(1), "old", ONES(1), "x")')
        output_of(f'SAVEARRAY("a.{kind}", {arrays})')
    assert Path("a.csv").read_text() == '"n","x","y"\n1,1.0,2.0\n2,3.0,4.0\n3,5.0,6.5\n'
    for found in (np.load("a.npz"), safetensors.numpy.load_file("a.safetensors")):
        found = {name: array.tolist() for name, array in found.items()}
        assert found == {"old": [1], "n": [1, 2, 3], "x": [1, 3, 5], "y": [2, 4, 6.5]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('"a.csv", ONES(2), "x", ONES(3), "y"', "x has 2, y has 3"),
        ('"a.csv", ONES(2), "x", ONES(2)', "needs a name after it"),
        ('"a.csv", ONES(2, 3), ("x", "y")', "it has 2 for 2 x 3"),
        ('"a.csv", ONES(2, 1), "x", ONES(2), "x_0"', 'cannot both be called "x_0"'),
        ('"a.xlsx", ONES(2)', "a spreadsheet opens a .csv file"),
        ('"a.npz", ONES(2), "x", ONES(2), "x"', 'cannot both be called "x"'),
        ('"a.csv", ONES(2, 2, 2)', "a table holds vectors and matrices"),
        ('"a.jpg", U8(ONES(2, 2))', ".jpg files are only read"),
    ],
)
def test_arrays_that_cannot_be_saved(arguments, message):
    assert message in error_of(f"SAVEARRAY({arguments})")
    assert not list(Path().glob("a.*"))


def test_input_takes_the_column_of_its_name_or_else_all():
    Path("a.csv").write_text("x,y\n1,2\n3,4\n")
    options = ["--input", "Y=a.csv", "--input", "A=a.csv", "--output", "Y=y.tsv"]
    output_of("INPUT Y(), A() : OUTPUT Y : OUTPUT A", *options, "--output", "A=b.csv")
    assert (Path("y.tsv").read_text(), Path("b.csv").read_text()) == ('"Y"\n2\n4\n', "1,2\n3,4\n")


def test_python_may_give_an_input_as_a_path():
    Path("a.csv").write_text("1,2\n")
    Path("a.tbas").write_text("INPUT A()")
    assert_same(tb.run("a.tbas", inputs={"A": Path("a.csv")})["A"], [[1, 2]])


def test_memory_is_in_proportion():
    Path("a.csv").write_text("x,y\n" + "0.123456789012,\n" * 200_000)
    tracemalloc.start()
    size = load_array("a.csv").nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * size + (2 << 20)


@pytest.mark.parametrize(
    ("suffix", "mode", "read_as"),
    [
        *(("jpg", mode, mode) for mode in ("L", "RGB")),
        *(("tif", mode, mode) for mode in ("RGBA", "I;16", "I;16B", "I", "F")),
        ("jpeg", "CMYK", "RGB"),
        ("tiff", "P", "RGB"),
        ("tiff", "1", "L"),
    ],
)
def test_jpeg_and_tiff(suffix, mode, read_as):
    image = Image.linear_gradient("L").resize((7, 5)).convert("I" if mode[0] == "I" else "RGB")
    image.convert(mode).save(path := f"a.{suffix}")
    with Image.open(path) as image:
        expected = np.asarray(image.convert(read_as))
    assert_same(load_array(path), expected.astype(expected.dtype.name))


def test_a_picture_under_another_name_or_too_large(monkeypatch):
    image = Image.linear_gradient("L")
    image.save("a.jpg", "PNG")
    assert_same(load_array("a.jpg"), np.asarray(image))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(TileBasicError, match="more pixels than Pillow will decode"):
        load_array("a.jpg")
