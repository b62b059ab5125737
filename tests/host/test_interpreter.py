from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.command import error_of, output_of, tilebasic
from tests.emulator import emulated_gpu
from tilebasic.host import loading
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.program import run_program
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax.parser import parse

GOLDEN = sorted((Path(__file__).parent / "golden").glob("*bas"))
COPY = "KERNEL Copy(X(N), OUT Y(N))\nTILE X(4), Y(4)\nY(BID) = X(BID)\nEND KERNEL\n"


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_golden_programs(path):
    expected = path.with_suffix(".out").read_text("utf-8")
    assert tilebasic(path, "--device", "reference") == (0, expected, "")
    assert tilebasic("check", path) == (0, "", "")


@pytest.mark.parametrize("way_out", ["EXIT FOR", "GOTO 10", "x = 3"])
def test_a_loop_whose_counter_stalls_may_end_in_another_way(way_out):
    text = f"n = 0\nFOR x = 1 TO 2 STEP 1E-20\nn += 1 : IF n = 5 THEN {way_out}\nNEXT\n10 PRINT n"
    assert output_of(text) == "5\n"


def test_a_loop_whose_body_moves_its_counter_needs_no_help_from_its_step():
    assert output_of("FOR x = 1 TO 2 STEP 1E-20 : PRINT x; : x += 0.5 : NEXT") == "11.52\n"


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        ("PRINT 1\nPRINT x", 2, "x has no value"),
        ("FOR i = 1 TO 2 STEP 0 : NEXT", 1, "STEP 0"),
        ("FOR x = 1 TO 2 STEP 1E-20 : NEXT", 1, "adding 1E-20 does not change x from 1"),
        ("FOR x = 2.0 ^ 53 - 2 TO 2.0 ^ 54\nNEXT", 1, "would never end"),
        ("FOR x = INF TO 0 STEP -1 : NEXT", 1, "does not change x from INF"),
        ('FOR i = 1 TO "a" : NEXT', 1, "must be one number"),
        ("FOR i% = 1 TO 2 STEP 0.5 : NEXT", 1, "STEP must be an integer"),
        ("RETURN", 1, "RETURN without GOSUB"),
        ("10 GOSUB 10", 1, "more than 1,000 deep"),
        ("FUNCTION F(n)\nRETURN F(n + 1)\nEND FUNCTION\nPRINT F(1)", 2, "more than 1,000 deep"),
        ("FUNCTION F()\nEND FUNCTION\nPRINT F()", 1, "F ended with no value"),
        ("x = 1\nSUB S\nPRINT x\nEND SUB\nS", 3, "S sees the program's CONSTs, but not its"),
        ("FUNCTION F$()\nRETURN 1\nEND FUNCTION\nPRINT F$()", 4, "F$ holds a string"),
        ("PRINT 1\nPRINT BID", 2, "one kernel, but it has no OUTPUT"),
        ("DIM C(4)\nC(BID) = 1\nOUTPUT C", 3, "C has no TILE"),
        ("x = Map(ARANGE(3), SQR)", 1, "Map: the result is a float"),
        ("DO\nLOOP", 1, "WHILE … WEND"),
        ("SELECT CASE 1", 1, "ELSEIF"),
        ("A = [1 2]", 1, "[[1, 2], [3, 4]]"),
        ("PRINT 1\nx = MatMul(ONES(2, 3), ONES(4, 2))", 2, "error: MatMul: the first factor"),
        ("x = Softmax(ARANGE(3))", 1, "Softmax: X must hold floats"),
        ("KERNEL K(X(4))\nGRID 1\nPRINT Softmax(X)\nEND KERNEL\nK(ONES(4))", 3, "cannot launch"),
        ("DATA 1\nREAD a, b", 2, "Out of DATA"),
        ("DIM A(3) : DATA 1, 2\nREAD A()", 2, "needs 3 and 2 are left"),
        ("DIM A(3)\nPRINT A[3]", 2, "Subscript out of range"),
        ("DIM A(10 ^ 6, 10 ^ 7)", 1, "the machine has"),
        ("A = RAND(10 ^ 6, 10 ^ 7)", 1, "the machine has"),
        ("CONST N = 1\nN = 2", 2, "constant"),
        ("CONST N = 1\nCONST N = 2", 2, "defined twice"),
        ("CONST A = B\nCONST B = A", 1, "B has no value"),
        ('ASSERT 1 = 2, "sums"', 1, "sums"),
        ("GRID 4", 1, "only in a KERNEL"),
        ("SUB S\nEND SUB\nLAUNCH S()", 3, "not a KERNEL"),
        (COPY + "Copy()", 5, "needs an argument for X"),
        (COPY + "Copy(ONES(3), ONES(4))", 5, "N"),
        ('PRINT MID$("a", 0)', 1, "must be 1 or more"),
        ("PRINT LEN(ONES(3))", 1, "use SIZE"),
        ("PRINT CHR$(&HD800)", 1, "no character"),
        ('IMPORT "nothing.tbas"', 1, "cannot read nothing.tbas"),
        ("INPUT n", 1, "--input n=VALUE"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_errors(text, line, expected):
    message = error_of(text)
    assert message.startswith(f"main.tbas:{line}:")
    assert expected in message


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1" + " + 1" * 3000, "3001"),
        ("2" + " ^ 1" * 3000, "2"),
        ("-" * 3001 + "1", "-1"),
        ("NOT " * 3000 + "TRUE", "TRUE"),
        ("1 + 1 * -ABS(" * 100 + "0" + ") ^ 1" * 100, "0"),
    ],
    ids=["sum", "power", "minus", "not", "brackets"],
)
def test_long_expressions_in_deep_blocks(expression, expected):
    text = "IF 1 THEN\n" * 100 + f"PRINT {expression}\n" + "END IF\n" * 100
    assert output_of(text) == f"{expected}\n"


def test_deep_calls_inside_deep_brackets_do_not_crash():
    text = f"FUNCTION F(n)\nRETURN {'(1, ' * 99}F(n){')' * 99}\nEND FUNCTION\nPRINT F(1)"
    assert "nested" in error_of(text)


def test_a_kernel_is_checked_before_anything_runs():
    Path("a.tbas").write_text('PRINT "ran"\n' + COPY.replace("X(BID)", "missing"))
    status, out, err = tilebasic("a.tbas")
    assert (status, out) == (1, "")
    assert err.startswith("a.tbas:4:")


def test_a_constant_may_come_from_a_variable_and_size_a_tile():
    text = "A = ONES(6) : CONST W = SIZE(A) \\ 2\n" + COPY.replace("(4)", "(W)")
    assert output_of(text + "PRINT SUM(Copy(A))") == "6\n"


def test_a_constant_used_before_its_line_has_one_value():
    assert output_of("early = C\nCONST C = RND\nPRINT early = C") == "TRUE\n"


SAY = "\nKERNEL Say()\nGRID 1\nPRINT C\nEND KERNEL\n"


def test_a_kernels_constant_is_drawn_after_randomize():
    text = "RANDOMIZE 5 : CONST C = INT(RND * 1E6) : Say()"
    assert int(output_of(text + SAY)) == int(np.random.default_rng(5).random() * 1e6)


def test_a_kernels_constant_is_read_from_the_file_that_the_program_wrote():
    np.save("a.npy", np.ones(2))
    text = 'SAVEARRAY("a.npy", ONES(7)) : CONST N = SIZE(LOADARRAY("a.npy")), C = N + 1 : Say()'
    assert output_of(text + SAY) == "8\n"


ASKING = """CONST C = Ask()
    FUNCTION Ask()
      PRINT "asking" : INPUT n : RETURN n
    END FUNCTION"""


def test_a_kernels_constant_takes_its_input_in_its_turn():
    assert (
        output_of(f'PRINT "first" : {ASKING}{SAY}Say()', "--input", "n=3") == "first\nasking\n3\n"
    )


def test_check_runs_no_constant_with_effects_and_still_finds_a_wrong_name():
    Path("a.tbas").write_text(ASKING + SAY.replace("C\n", "C + missing\n"))
    status, out, err = tilebasic("check", "a.tbas")
    assert (status, out) == (1, "")
    assert "missing has no value" in err


def test_random_numbers_repeat_until_randomize():
    draw = "PRINT RND, RAND(2), RANDN(2)"
    seeded = [output_of(f"RANDOMIZE {seed} : {draw}") for seed in (1, 1.0, -1, 1.5, "", "")]
    assert output_of(draw) == output_of(draw)
    assert seeded[0] == seeded[1]
    assert len(set(seeded)) == 5


def test_random_arrays_have_the_right_distribution():
    text = "U = RAND(300, 300) : G = RANDN(300, 300)\nPRINT MEAN(U), MEAN(G), MEAN(G ^ 2), MAX(U)"
    numbers = [float(word) for word in output_of(text).split()]
    assert numbers == pytest.approx([0.5, 0, 1, 1], abs=0.02)


def test_imports_are_relative_to_the_importer_and_may_form_a_cycle():
    Path("lib").mkdir()
    Path("lib/a.tbas").write_text(
        'IMPORT "b.tbas"\nCONST A = B + 1\nPRINT "not run"\nFUNCTION F()\nRETURN G()\nEND FUNCTION'
    )
    Path("lib/b.tbas").write_text(
        'IMPORT "a.tbas"\nCONST B = 1\nFUNCTION G()\nRETURN A\nEND FUNCTION'
    )
    text = 'IMPORT "lib/a.tbas"\nFUNCTION G()\nRETURN 9\nEND FUNCTION\nPRINT A; B; F(); G()'
    assert output_of(text) == "2129\n"


def test_an_error_in_an_imported_function_shows_the_call():
    Path("a.tbas").write_text("SUB S\nPRINT 1 \\ 0\nEND SUB")
    message = error_of('IMPORT "a.tbas"\nS')
    assert message.startswith("a.tbas:2:")
    assert "main.tbas:2:1: note: in this call of S" in message


def test_a_function_whose_name_ends_in_a_percent_sign_floors_on_both_sides():
    half = "FUNCTION Half%(x)\nRETURN x / 2\nEND FUNCTION\n"
    line = "PRINT Half%(-3); TYPEOF(Half%(1))\n"
    assert output_of(f"{half}{line}KERNEL K()\nGRID 1\n{line}END KERNEL\nK()") == "-2I32\n" * 2


@pytest.mark.parametrize("part", ["A(0)", "A(1)", "A[ARANGE(4)]", "A[3 TO 6]"])
def test_a_kernel_cannot_write_to_a_part_that_is_no_view(part):
    text = f"{COPY}DIM A(6) : TILE A(4) PAD 0\nCopy(ONES(4), {part})"
    assert "are not views" in error_of(text)


def test_a_cast_to_the_same_type_is_a_copy_too():
    sub = "SUB Show(B)\nCopy(ONES(2), B) : PRINT B\nEND SUB\n"
    assert output_of(f"{COPY}{sub}DIM A(2)\nShow(F32(A)) : PRINT A") == "1  1\n0  0\n"


def test_input_takes_given_values_and_asks_for_the_rest():
    text = 'INPUT "Who"; name$\nINPUT a, b%, c, d$\nPRINT name$; a; b%; c; d$'
    out = output_of(text, "--input", "C=3", stdin='Lovelace, Ada\r\n1.5\n2.9, "x, y"\n')
    assert out == "Who? \na, b%, d$? \nb%, d$? \nLovelace, Ada1.523x, y\n"


def test_input_keeps_text_as_it_is_and_refuses_it_for_a_number():
    assert output_of("INPUT Path$ : PRINT Path$", "--input", "Path= 007=a.npy") == " 007=a.npy\n"
    assert 'n needs a number, not "12x"' in error_of("INPUT n", "--input", "n=12x")


def test_input_from_a_file_with_a_bom_quotes_and_a_last_comma():
    np.save("my data.npy", np.arange(3))
    text = "DIM A(2) : A = 0 : INPUT n : INPUT b, c : INPUT A() : PRINT n * A + b - c"
    answers = '\ufeff"2"\r\n5,4,\r\n"my data.npy" \r\n'
    assert output_of(text, stdin=answers).endswith("\n1  3  5\n")


@pytest.mark.parametrize(
    ("line", "expected"),
    [("1 2", "commas stand between"), ("1, 2, 3", "but got 3"), ("1" * 200_000, "cannot split")],
    ids=["spaces", "too many", "long"],
)
def test_input_that_does_not_split_into_its_values(line, expected):
    assert expected in error_of("INPUT a, b", stdin=line)


def test_statements_that_look_inside_go_to_their_handlers():
    seen = []
    handlers = {"TRACE": lambda interpreter, node: seen.append(interpreter.kernel_call(node))}
    interpreter = Interpreter(Launcher("reference"), handlers=handlers)
    run_program(parse(COPY + "TRACE Copy(ONES(3)) OVER 2"), interpreter)
    [(kernel, [argument], _, over)] = seen
    assert (kernel.name, argument.shape, over) == ("Copy", (3,), (2,))


def test_the_library_needs_no_import_is_parsed_on_demand_and_can_be_hidden(monkeypatch):
    Path("good.tbas").write_text(COPY.replace("X(BID)", "X[BID * 4 + 2]"))
    Path("broken.tbas").write_text("SUB Unused(")
    files = {"COPY": Path("good.tbas").resolve(), "UNUSED": Path("broken.tbas").resolve()}
    monkeypatch.setattr(loading, "library_files", lambda: files)
    assert output_of("copy = Copy(ARANGE(3)) : PRINT Copy(copy)") == "2  2  2\n"
    assert output_of("FUNCTION Copy(x)\nRETURN 7\nEND FUNCTION\nPRINT Copy(1)") == "7\n"
    assert "main.tbas:1:7: note: in this call of Copy" in error_of("PRINT Copy(ONES(1))")


def test_arrays_stay_on_the_device_until_the_host_reads_them(capsys):
    gpu = emulated_gpu("sm_80")
    text = """A = Copy(F32(ARANGE(8))) : DIM Cache(2, 8)
        Cache[0, _] = Copy(A) : VIEW Row = Cache[1, _] : Copy(A, Row)
        Cache[0, 0 TO 3] = Row[4 TO 7] : Row[0 TO 1] = 9 : Kept = Cache : Cache[_] = 0
        PRINT Kept"""
    with mock.patch.object(gpu.memory, "download", wraps=gpu.memory.download) as download:
        run_program(parse(COPY + text), Interpreter(Launcher(gpu)))
    assert capsys.readouterr().out == "4  5  6  7  4  5  6  7\n9  9  2  3  4  5  6  7\n"
    assert download.call_count == 1
