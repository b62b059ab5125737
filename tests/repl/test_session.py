"""The prompt through a pipe, which shares all but its editor with the prompt in a terminal."""

import os
import sys
from pathlib import Path

import pytest

from tests.command import tilebasic
from tilebasic.repl.session import Session
from tilebasic.repl.workspace import Workspace

KERNEL = "KERNEL K(X(N), OUT Y(N))\nTILE X(2), Y(2)\nY(BID) = F(X(BID))\nEND KERNEL\n"


def function(body):
    return f"FUNCTION F(x)\nRETURN {body}\nEND FUNCTION\n"


def piped(text):
    return tilebasic("--device", "reference", stdin=text)


def shown_by(text):
    status, out, err = piped(text)
    assert (status, err) == (0, "")
    return out


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("\ufeff2 + 3\r\n2 MOD 3\n1E3\n7", "5\n2\n1000\n7\n"),
        ("x = 2\nx\nx + 1 = 3\nSUM(ARANGE(\n4))", "2\nTRUE\n6\n"),
        ("FOR i = 1 TO 2\n\nPRINT i;\nNEXT\nPRINT 3", "12\n3\n"),
        ("FOR i = 1 TO 2 : FOR j = 1 TO 2\nIF j = 2 THEN PRINT i\nNEXT j, i\n3", "1\n2\n3\n"),
        (
            "20 PRINT b\n10 b = (1 +\n1)\n20 PRINT b * 2\nLIST\nRUN\nb",
            "10 b = (1 +\n1)\n20 PRINT b * 2\n4\n2\n",
        ),
        ("10 CONST c = 1 : READ d : PRINT c + d\n20 DATA 1\nrun\nrun ' again", "2\n2\n"),
        ("list = 3\nlist\nlist - 1\n10 END\nLIST\nBYE\nPRINT 1", "3\n2\n10 END\n"),
        ("DIM load(2)\nload[1] = 4\nLOAD[1]\nsave, new = 1, 2\nnew", "4\n2\n"),
        ("1\nexit()\n2", "1\n"),
        ("INPUT n\n4\nn * n", "n? \n16\n"),
        ('SUB Hi\nPRINT "hi"\nEND SUB\nHi\nHi()\nLIST hi', 'hi\nhi\nSUB Hi\nPRINT "hi"\nEND SUB\n'),
        (
            "A = F16(ONES(2, 3)) : TILE A(1, 2)\nA",
            "2 x 3 F16, in tiles of 1 x 2\n1  1  1\n1  1  1\n",
        ),
        ("ARANGE(100)\nZEROS(0, 2)", "100 I64\n0  1  2  3  ...  96  97  98  99\n0 x 2 F32\n"),
        ("TopK(2 * ARANGE(3), 1)\nSoftmax", "1 I64\n4\n1 I64\n2\nFUNCTION Softmax(X)\n"),
        (
            f'CONST c = 1.5\nt$ = "a"\nx = F16(2)\n{function(1)}VARS',
            'C   1.5, constant\nT$  "a"\nX   2 (F16)\nFUNCTION F(x)\n',
        ),
        ("10 END\n20 END\n30 END\n40 END\nDELETE 20-30\nLIST -30\nLIST 40", "10 END\n40 END\n"),
        ("CONST a = 1, b = 2\nCONST a = 3\nDELETE b\nLIST", "CONST a = 3\n"),
        ("CONST a = 1 ' old\nCONST a = 2 ' new\nCONST a = 3\nLIST", "CONST a = 3 ' new\n"),
        ("5 CONST a = 1\n10 NEXT\nCONST a = 2 : PRINT a", "2\n"),
        ("SUB S\n20 PRINT 2\nEND SUB\n10 PRINT 1\nRUN", "1\n"),
    ],
)
def test_piped_lines(typed, shown):
    assert shown_by(typed) == shown


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("RUN", "no program to run"),
        ("SAVE", "no program to save"),
        ("10 END\nSAVE", "SAVE takes the name of a file"),
        ('10 END\nSAVE "nowhere/a"', "cannot write nowhere/a.tbas"),
        ("LOAD missing", "cannot read missing.tbas"),
        ("10 END\nDELETE 20", "there is no line 20"),
        ("DELETE x", "nothing called x"),
        ("x = 1\nDELETE x\nx", "x has no value"),
        (f"{function(1)}DELETE f\nF(1)", "there is no function"),
        ("RENUM 10, 0", "a step above 0"),
        (f"1 END\n2 END\nRENUM {'9' * 18}", "at most 18 digits"),
        ("10 END\nRUN 10", "cannot start at a line"),
        ("10 END\nSAVE .", "SAVE takes the name of a file"),
        ("LIST 10, 20", "a range such as 10-50"),
        ("10 GOTO 5\nRENUM", "there is no line 5"),
        ("LIST sofmax", "did you mean SOFTMAX"),
        ("LIST sum", "HELP SUM"),
        ("DEVICE tpu", "no device called 'tpu'"),
        ("STEP", "needs a paused block"),
        ("EDIT", "needs a terminal"),
        ("NEW x", "NEW takes nothing"),
        ("10 PRINT (1", "never closed"),
        ("x = 1\n10 PRINT x\nRUN", "x has no value"),
    ],
)
def test_a_mistake_is_named(typed, cause):
    status, _, err = piped(typed)
    assert (status, err.count("error:")) == (1, 1) and cause in err


def test_a_redefined_function_or_constant_reaches_a_compiled_kernel():
    call = "PRINT K(ONES(3))\n"
    typed = f"CONST c = 5\n{function('x + 1')}{KERNEL}{call}{function('x * c')}{call}"
    assert shown_by(f"{typed}CONST c = 7\n{call}") == "2  2  2\n5  5  5\n7  7  7\n"


def test_a_changed_numbered_line_takes_effect_without_run():
    typed = "10 FUNCTION F(x)\n20 RETURN x\n30 END FUNCTION\nF(3)\n20 RETURN 2 * x\nF(3)\n"
    assert shown_by(f"{typed}{function('x * x')}F(3)\nLIST") == f"3\n6\n9\n{function('x * x')}"


@pytest.mark.parametrize("fault", ["20 RETURN 2 *", "20 RETURN 2 * x\n40 FOR i = 1 TO 2"])
def test_a_changed_definition_never_runs_as_it_was(fault):
    typed = f"CONST c = 7\n10 FUNCTION F(x)\n20 RETURN x\n30 END FUNCTION\nF(3)\n{fault}\nF(3)\nc\n"
    status, out, err = piped(f"{typed}20 RETURN 3 * x\n40 END\nF(3)")
    assert (status, out, err.count("error:")) == (1, "3\n7\n9\n", 1) and err.startswith(
        "<program>:"
    )


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("CONST A = 2\nCONST B = A * 2\nCONST C = B + 1\nCONST A = 5\nC\nB", "11 10"),
        (
            "CONST A = 2\nCONST B = A * 2\nCONST A = 5 : PRINT B\nVARS",
            "10 A 5, constant B 10, constant",
        ),
        ("n = 3\nCONST A = 2\nCONST B = A * n\nn = 0\nCONST A = 5\nB", "15"),
        (f"CONST A = 2\n{function('x * A')}CONST B = F(1)\nCONST A = 5\nB\n{function(7)}B", "5 7"),
        (
            "10 CONST A = 2\n20 CONST B = A * 2\nB\n10 CONST A = 5\nB\nRUN\n10 CONST A = 1\nB",
            "4 10 2",
        ),
        ('IMPORT "a/lib.tbas"\nCONST B = z\nIMPORT "b/lib.tbas"\nB\nDELETE "b/lib.tbas"\nB', "2 1"),
        ("CONST B = ABS(-2)\nFUNCTION ABS(x)\nRETURN 9\nEND FUNCTION\nB", "9"),
        (f"{function(1)}CONST G = F\n{function(2)}G(0)", "2"),
        (
            f"CONST A = 2\nCONST B = A\n{function('x * B')}{KERNEL}K(1 + ARANGE(1))[0]\n"
            "CONST A = 5\nK(1 + ARANGE(1))[0]",
            "2 5",
        ),
        ("CONST A = 2\nCONST B = A * 2\nx = B\nCONST C = 5\nx = 0\nB", "4"),
        ("SUB S\n20 PRINT 2\nEND SUB\nS\n20 PRINT 3\nS", "2 3"),
        ("X = ONES(3)\nCONST A = 2\nCONST B = A * SIZE(X)\nCONST A = 5\nB", "15"),
        ("10 DATA 1\nRUN\n10 DATA 2\nRESTORE : READ x : PRINT x", "2"),
        (
            "SUB S\nDATA 1\nRESTORE : READ x : PRINT x\nEND SUB\nS\n"
            "SUB S\nDATA 2\nRESTORE : READ x : PRINT x\nEND SUB\nS",
            "1 2",
        ),
        (f"10 CONST A = 1\n{function('A')}t = (F,)\nt[0](0)\n10 CONST A = 2\nt[0](0)", "1 2"),
        ("10 FUNCTION F(x)\n30 RETURN x\n40 END FUNCTION\nF(1)\n20 x = 5\nF(1)", "1 5"),
    ],
)
def test_nothing_keeps_a_value_from_an_old_declaration(typed, shown, two_folders):
    assert shown_by(typed).split() == shown.split()


def test_declarations_that_are_added_at_the_end_are_parsed_alone(monkeypatch):
    parsed, parse = [], Workspace.parse
    monkeypatch.setattr(Workspace, "parse", lambda self: parsed.append(1) or parse(self))
    step = "{0}1 FUNCTION F{0}(x)\n{0}2 RETURN {0} \\ x\n{0}4 END FUNCTION\nF{0}(1)\n"
    typed = "".join(map(step.format, range(1, 9)))
    _, out, err = piped(f"{typed}F8(0)")
    assert (out.split(), len(parsed)) == (list("12345678"), 1) and err.startswith("<program>:23:")
    assert shown_by(f"{typed}82 RETURN 0\nF8(1)").endswith("8\n0\n")


def test_a_constant_whose_source_is_deleted_has_no_value():
    assert "A has no value" in piped("CONST A = 2\nCONST B = A * 2\nDELETE A\nB").err


def test_load_keeps_no_constant_or_data_of_the_last_program():
    for value in (1, 2):
        Path(f"p{value}.tbas").write_text(
            f'CONST A = {value}, B = A * 10, C = LOADARRAY("c.npy")\nDATA {value}\nPRINT B'
        )
    typed = 'SAVEARRAY("c.npy", 1)\nRUN p1\nSAVEARRAY("c.npy", 2)\nLOAD p2\nREAD d : PRINT B; C; d'
    assert shown_by(typed).split()[-1] == "2022"


@pytest.mark.parametrize(
    "line", ["{0} x = {0}", "{1} x = {0}", "{0} CONST c{0} = 1", "{0} IF x THEN 99999"]
)
def test_lines_between_immediate_ones_are_not_all_parsed_again(line, monkeypatch):
    parsed, parse = [], Workspace.parse
    monkeypatch.setattr(Workspace, "parse", lambda self: parsed.append(1) or parse(self))
    use = "PRINT 7" if "CONST" in line else "PRINT F(7)"
    typed = "".join(f"{line.format(at, 999 - at)}\n{use}\n" for at in range(1, 50))
    assert shown_by(function("x") + typed) == "7\n" * 49 and len(parsed) <= 1


@pytest.mark.parametrize("change", ["DELETE N", "DELETE F\nDELETE N", "' New\nCONST N = 2"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_files_header_stays(change, order):
    Path("a.tbas").write_text("' Mine\n" + "".join(["CONST N = 1\n", function(1)][::order]))
    assert shown_by(f"LOAD a\n{change}\nLIST").split("\n")[1] == "' Mine"


def test_a_numbered_file_is_listed_by_number():
    Path("a.tbas").write_text("' Mine\n30 PRINT 3\n' First\n10 PRINT 1\n")
    listed = "' Mine\n' First\n10 PRINT 1\n20 PRINT 2\n30 PRINT 3\n"
    assert shown_by("LOAD a\n20 PRINT 2\nLIST\nRUN").endswith(f"{listed}1\n2\n3\n")


@pytest.mark.parametrize("name", ["data.npy", "notes.txt"])
def test_a_pipe_saves_over_nothing_but_a_program(name):
    Path(name).write_text("mine")
    assert piped(f'10 END\nSAVE "{name}"').status == 1 and Path(name).read_text() == "mine"
    assert shown_by("10 END\nSAVE a\n20 END\nSAVE a\nNEW\n30 END\nSAVE a").count("Saved") == 3


def test_a_constant_that_failed_does_not_keep_its_name_or_lose_the_old_value():
    assert piped("CONST z = y\nz = 4\nz\nCONST k = 1\nCONST k = y\nk\nLIST").out == (
        "4\n1\nCONST k = 1\n"
    )


def test_an_error_loses_nothing_but_sets_the_status():
    status, out, err = piped("x = 1\nPRINT y\nx = = 2\nx\n10 PRINT 1 \\ 0\nRUN\nx\nNEW\nx")
    assert (status, out, err.count("error:")) == (1, "1\n1\n", 4)


@pytest.mark.parametrize(
    "typed", ["FOR i = 1 TO 2\nPRINT i", "IF 0 THEN\nx = = 1\nPRINT 1\nEND IF"]
)
def test_a_broken_block_does_not_run(typed):
    status, out, err = piped(typed)
    assert (status, out, err.count("error:")) == (1, "", 1)


def test_save_writes_a_program_that_runs():
    typed = f"10 PRINT K(ONES(2))\nCONST c = 2\n{function('x')}{KERNEL}{function('c * x')}y = 1\n"
    shown_by(typed + "SAVE café")
    expected = f"CONST c = 2\n{function('c * x')}{KERNEL}10 PRINT K(ONES(2))\n"
    assert Path("café.tbas").read_text("utf-8") == expected
    assert tilebasic("café.tbas", "--device", "reference") == (0, "2  2\n", "")


def test_a_failed_save_leaves_the_old_file(monkeypatch):
    Path("a.tbas").write_text("old")

    def find_the_disk_full(file):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", find_the_disk_full)
    assert "No space left" in piped("10 END\nSAVE a").err
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("a.tbas", "old")]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs POSIX pipes")
def test_save_follows_a_link_and_refuses_what_is_no_file():
    Path("link.tbas").symlink_to("real.tbas")
    Path("folder.tbas").mkdir()
    os.mkfifo("pipe.tbas")
    err = piped("10 END\nSAVE folder\nSAVE pipe\nSAVE link").err
    assert "cannot write folder.tbas" in err and "cannot write pipe.tbas" in err
    assert Path("link.tbas").is_symlink() and Path("real.tbas").read_text() == "10 END\n"


@pytest.fixture
def two_folders():
    for value, folder in enumerate("ab", 1):
        Path(folder).mkdir()
        Path(folder, "lib.tbas").write_text(f"CONST z = {value}\n")
        Path(folder, "main.tbas").write_text('IMPORT "lib.tbas" : PRINT z\n')


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("LOAD a/main\nz\nLOAD b/main\nz", "12"),
        ('10 END\nSAVE plain\nIMPORT "b/lib.tbas"\nLOAD plain\nz\nLOAD a/main\nz', "21"),
        ("LOAD a/main\nSAVE here\nRUN\nz\nNEW\nRUN here", "111"),
        ("LOAD a/main\nSAVE b/copy\nRUN\nz\nNEW\nRUN b/copy", "111"),
        ('IMPORT "b/lib.tbas"\n10 PRINT z\nSAVE a/new\nRUN', "2"),
        ('LOAD a/main\nIMPORT "b/lib.tbas"\nz\nRUN', "22"),
        ('IMPORT "a/lib.tbas"\nIMPORT "b/lib.tbas"\nz\nDELETE "b/lib.tbas"\nz', "21"),
    ],
)
def test_an_import_keeps_to_its_file(typed, values, two_folders):
    assert "".join(filter(str.isdigit, shown_by(typed).splitlines())) == values


@pytest.mark.skipif(sys.platform != "linux", reason="only there is the time of boot known")
def test_a_draft_as_first_released_is_recovered_unless_its_session_still_runs(monkeypatch):
    monkeypatch.setenv("TILEBASIC_STATE", "state")
    text = "' Café\nCONST a = 1\n10 PRINT a\n"
    draft = Path(f"state/unsaved/{os.getppid()}-0a1b2c3d.tbas")
    draft.parent.mkdir(parents=True)
    draft.write_text(text, "utf-8")
    assert "no earlier session" in piped("RECOVER").err
    os.utime(draft, (0, 0))  # before the machine started, so that process is another
    assert shown_by("RECOVER\nLIST").endswith(f"SAVE keeps it.\n{text}")


def test_a_loaded_file_keeps_all_but_what_was_changed():
    text = f"' Mine\nCONST a = 1, b = 2\n\n' Doubles\n{function('b * x')}\nPRINT F(a) ' shown\n"
    Path("a.bas").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    out = shown_by(f"LOAD a.bas\nF(4)\nRUN\n{function('3 * x')}RUN\nSAVE")
    assert out == "Loaded a.bas: 9 lines.\n8\n2\n3\nSaved a.bas: 9 lines.\n"
    assert Path("a.bas").read_text() == text.replace("b * x", "3 * x")


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("CONST a = 1, b = 2", "CONST b = 2"),
        ("CONST b = 2, a = (1, 1)", "CONST b = 2"),
        ("CONST a = 1 : PRINT 2", "PRINT 2"),
        ("PRINT 2 : CONST a = 1", "PRINT 2"),
    ],
)
def test_a_constant_that_shares_its_line_is_replaced(line, left):
    Path("a.tbas").write_text(line)
    assert shown_by("LOAD a\nCONST a = 5\nLIST").split("\n")[1:] == [left, "CONST a = 5", ""]


def test_a_faulty_file_is_loaded_so_that_it_can_be_mended():
    Path("a.tbas").write_text("10 PRINT * 2\n")
    status, out, err = piped("LOAD a\n10 PRINT 2\nRUN")
    assert (status, out, err.count("a.tbas:1:")) == (1, "Loaded a.tbas: 1 line.\n2\n", 1)


def test_renum_rewrites_jumps_and_nothing_else():
    lines = '1 RESTORE 5 : GOSUB 4\n2 IF x = 7 THEN 3 ELSE 1\n3 PRINT "GOTO 1"; 1 : END \' GOTO 2\n'
    lines += "4 READ x : RETURN\n5 DATA 7\n"
    assert shown_by(f"{lines}RENUM 100, 5\nLIST\nRUN") == (
        "100 RESTORE 120 : GOSUB 115\n105 IF x = 7 THEN 110 ELSE 100\n"
        '110 PRINT "GOTO 1"; 1 : END \' GOTO 2\n115 READ x : RETURN\n120 DATA 7\nGOTO 11\n'
    )


def test_renum_parts_definitions_that_share_their_numbers():
    sub = "SUB {}\n10 GOTO 30\n20 PRINT 0\n30 PRINT {}\nEND SUB\n"
    assert shown_by(f"{sub.format('A', 1)}{sub.format('B', 2)}RENUM\n90 A : B\nRUN") == "1\n2\n"


def test_a_library_listing_is_whole_enough_to_run():
    source = shown_by("LIST Softmax")
    assert "KERNEL " in source
    Path("a.tbas").write_text(source + "PRINT Softmax(ONES(2))\n")
    assert tilebasic("a.tbas", "--device", "reference") == (0, "0.5  0.5\n", "")


def test_arrays_follow_a_change_of_device():
    out = shown_by("A = Add(ONES(2), ONES(2))\nDEVICE CPU\nPRINT Add(A, A)")
    assert out.startswith("cpu: ") and out.endswith("\n4  4\n")


@pytest.mark.parametrize(
    ("pasted", "shown"),
    [
        (f"PRINT F(2)\r\n{function('x + 1')}", "3\n"),
        ("i = 0\n10 i += 1\nIF i < 3 THEN 10\nPRINT i", "3\n"),
        ("20 PRINT 2\n\n10 PRINT 1\nRUN\nPRINT 3\n", "1\n2\n3\n"),
    ],
)
def test_a_paste_is_read_as_a_whole(pasted, shown, capsys):
    Session("reference").submit(pasted)
    assert capsys.readouterr().out == shown


def test_the_manuals_session_is_true():
    page = (Path(__file__).parents[2] / "docs" / "prompt.md").read_text("utf-8")
    rows = page.partition("```session\n")[2].partition("```")[0].splitlines(keepends=True)
    typed = [row for row in rows if row.startswith(("> ", "  "))]
    shown = "".join(row for row in rows if row not in typed)
    assert shown and shown_by("".join(row[2:] for row in typed)) == shown


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("lsit", "did you mean LIST?"),
        ("hlep SUM", "did you mean HELP?"),
        ("prnt 3", "did you mean PRINT?"),
        ("show", "see HELP SHOW"),
        ("LEARN 1\nhint", "did you mean LEARN HINT?"),
        ("LEARN 1\nnext", "did you mean LEARN NEXT?"),
        ("for i in range(3):", "a loop is written FOR i = 0 TO n - 1, and ends with NEXT"),
    ],
)
def test_a_stray_word_gets_a_way_forward(typed, hint):
    assert piped(typed).err.endswith(f"hint: {hint}\n")
