"""PRINT USING, with QBasic's rules, and text that reads back the same."""

import numpy as np
import pytest

import tilebasic as tb
from tests.check.helpers import failure, in_kernel, printed
from tests.kernels.helpers import TYPES, one_emulator

LINES = {
    '"##.##"; 0.78': " 0.78",
    '"###.##"; 987.654': "987.65",
    '"##.## "; 10.2, 5.3, 66.789': "10.20  5.30 66.79 ",
    '"#"; 2.5; 0.5': "31",
    '"#.##"; -0.5; 0.125': "-.500.13",
    '".##"; 0.999': "%1.00",
    '"##."; 3': " 3.",
    '"+##.## "; -68.95; 2.4': "-68.95  +2.40 ",
    '"##.##-"; -68.95; 22.449': "68.95-22.45 ",
    '"##.#+"; 1': " 1.0+",
    '"**#.# "; 12.39; -0.9; 765.1': "*12.4 *-0.9 765.1 ",
    '"$$###.##"; 456.78; -1': " $456.78  -$1.00",
    '"**$##.##"; 2.34': "***$2.34",
    '"####,.##"; 1234.5': "1,234.50",
    '"#,###,###, and"; 1234567': "1,234,567, and",
    '"##.##^^^^"; 234.56; -0.000999999; 0': " 2.35E+02-1.00E-03 0.00E+00",
    '".####^^^^-"; -888888': ".8889E+06-",
    '"+.##^^^^^"; 123': "+.12E+003",
    '"##.##"; 111.22': "%111.22",
    '"#####"; INF; -INF; NAN; TRUE': "  INF -INF  NAN    1",
    '"_!##_#"; 12': "!12#",
    r'"!|\  \|&."; "Look"; "Out"; "now"': "L|Out |now.",
    '"x = #, y = #."; 1': "x = 1, y = ",
    '"&: ##%"; ("a", 7)': "a:  7%",
    '"##"; [[1, 2], [3, 4]]': " 1 2\n 3 4",
    '"& "; F32(0.1); F16(1 / 3); I64(2 ^ 62)': "0.1 0.3333 4611686018427387904 ",
}


@pytest.mark.parametrize("line", LINES)
def test_on_the_host(line):
    assert printed(f"PRINT USING {line}") == LINES[line]


@one_emulator
def test_in_a_kernel(device, capsys):
    lines = "\n".join(f"PRINT USING {line}" for line in LINES)
    source = f'KERNEL K(n)\nGRID 1\n{lines}\nPRINT USING "#"; n; : PRINT "!"\nEND KERNEL'
    tb.compile(source, device=device).K(4)
    device.synchronize()
    assert capsys.readouterr().out.split("\n") == "\n".join([*LINES.values(), "4!\n"]).split("\n")


@pytest.mark.parametrize("place", [str, in_kernel])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('"total"; 1', "has no field"),
        ('"##"; "a"', "is for a number"),
        ('"!"; 1', "is for a string"),
        ("PI; 1", "needs a string as its format"),
    ],
)
def test_errors(place, line, message):
    assert message in failure(place(f"PRINT USING {line}")).message


@pytest.mark.parametrize("name", ["F8E4M3", "F8E5M2", "F16", "BF16", "F32", "F64", "I64", "U64"])
def test_any_number_reads_back(name):
    source = """
    FUNCTION Again(X)
      DIM Y LIKE X
      FOR i = 0 TO SIZE(X) - 1 : Y[i] = VAL(REPR$(X[i])) : NEXT
      RETURN Y
    END FUNCTION
    """
    dtype = TYPES[name]
    x = np.random.default_rng(0).integers(0, 256, 300 * dtype.itemsize, np.uint8).view(dtype)
    x = np.append(x[x == x], np.array(-0.0).astype(dtype))
    assert tb.compile(source).Again(x).tobytes() == x.tobytes()


def test_a_float_that_has_met_no_type_shows_all_its_bits():
    assert printed("PRINT REPR$(ARANGE(2) / 3)") == "[0.0, 0.3333333333333333]"
