"""Translated code gives what the evaluator gives: the same output, and the same errors."""

import random
import signal
import sys

import pytest

from tests.command import output_of, run_text
from tilebasic.evaluator.statements import Evaluator
from tilebasic.host.jit import body

START = """
CONST K = 3, Table = ARANGE(8) * 2
FUNCTION Twice(x, by = 2)
  RETURN x * by
END FUNCTION
FUNCTION Noisy(x)
  PRINT "<"; x; ">";
  RETURN x
END FUNCTION
FUNCTION Bumped(A, i)
  A[i] += 1
  RETURN A[i]
END FUNCTION
FUNCTION Half%(n%)
  RETURN n% / 2
END FUNCTION
FUNCTION Total(n)
  s = 0
  FOR j = n TO 1 STEP -1
    IF j = 4 THEN s += 0.5 ELSE s += j
  NEXT
  RETURN s
END FUNCTION
FUNCTION Last(A(n), x AS F32, by = -1, on = TRUE)
  RETURN A[n + by] * x + on
END FUNCTION
FUNCTION Through(G, x)
  RETURN G(x)
END FUNCTION
FUNCTION Pair(x, y)
  RETURN y, x
END FUNCTION
SUB Put(A, i, x)
  IF i > 5 THEN EXIT SUB
  A[i] = x
END SUB
DIM F(8), D(8) AS F64, W(8) AS I32, L(8) AS I64, U(8) AS U8, B(8) AS BOOL, H(8) AS F16, M(8, 8)
DIM Q(8) AS U32
F[_] = Table - 3.5 : D[_] = F / 3 : W[_] = Table - 4 : L[_] = W : U[_] = Table * 18 : Q[_] = U
R = ARANGE(8) / 10
a = 1 : c = 2.5 : e = 0 : n% = 3 : s$ = "ab" : t = (1, 2.5)
"""
END = "PRINT a, c, e, n%, s$, t, TYPEOF(a), TYPEOF(c), TYPEOF(e) : PRINT F; D; W; L; U; B; H; Q; R"
ATOMS = ["a", "c", "e", "i", "i", "i", "n%", "K", "1", "2", "7", "-3", "0.5", "(i - 4)", "t[-1]"]
EXTREMES = [
    *("0", "0.0", "-0.0", "INF", "NAN", "1E300", "TRUE", "&HFF", "&HFFFF0000", "2147483647", "PI"),
    *(
        "16777217",
        "4.00000001",
        "9007199254740993",
        "(i * 1317624576693539401)",
        "(i * 306783379)",
        "RND",
    ),
]
ARRAYS = ["F", "D", "W", "L", "U", "B", "H", "Q", "R"]
INDICES = ["i", "i", "7 - i", "i / 2", "L[2]", "2", "n% MOD 8"]
OPERATORS = ["+", "-", "*", "+", "-", "*", "/", "\\", "MOD", "^"]
RELATIONS = ["=", "<>", "<", "<=", ">", ">="]
FUNCTIONS = ["ABS", "INT", "SGN", "SQR", "EXP", "LOG", "SIN", "FLOOR", "ERF", "I32", "I64", "F32"]
FUNCTIONS += ["CEIL", "ROUND", "RSQRT", "F64", "TANH"]


class Writer(random.Random):
    def element(self):
        index = self.choice(["i - 1", "i + 2"] if self.random() < 0.03 else INDICES)
        return self.choice([*(f"{a}[{index}]" for a in ARRAYS), f"F({index})", f"M[{index}, 1]"])

    def number(self, depth=2):
        if not depth or self.random() < 0.2:
            kind = self.random()
            return self.choice(EXTREMES if kind < 0.15 else ATOMS) if kind < 0.6 else self.element()
        x, y = self.number(depth - 1), self.number(depth - 1)
        return self.choice(
            [
                *[f"({x} {self.choice(OPERATORS)} {y})"] * 10,
                *[f"{self.choice(FUNCTIONS)}({x})"] * 4,
                f"(INT({x}) {self.choice(['AND', 'OR', 'XOR', 'SHL', 'SHR'])} INT({y}))",
                *(f"{self.choice(['MIN', 'MAX', 'ATAN2'])}({x}, {y})", f"INT({x} / {y})"),
                *(f"(-{x})", f"({x} ^ {self.choice('02345')})", f"({x} < {y})", f"Last(D, {x})"),
                *(f"WHERE(i > 3, {x}, {y})", f"CLAMP({x}, 0, {y})", f"({x} ^ 0.5)"),
                f"WHERE(i <> 5, {x} \\ (i - 5), 0)",
                f"Through({self.choice(['Total', 'Half%', 'Twice', 'ABS'])}, i)",
                *(f"Twice({x})", f"Twice(by := {x}, x := {y})", f"Noisy({x})", f"Half%({x})"),
                *(f"Bumped({self.choice('FDW')}, i)", "Total(i)", "Table[i]", "SUM(F)"),
                *(
                    "LEN(s$)",
                    "SIZE(t)",
                    "SIZE(M, 1)",
                    "CDIV(i, 3)",
                    'ASC(MID$("tilebasic", i + 1, 2))',
                ),
            ]
        )

    def condition(self):
        first, second = (
            f"{self.number(1)} {self.choice(RELATIONS)} {self.number(1)}" for _ in range(2)
        )
        joined = f"{first} {self.choice(['AND', 'OR', 'XOR'])} {second}"
        return self.choice([first, f"NOT {first}", joined, joined, self.number(1), "i > 4"])

    def statement(self, depth=1):
        x, name = self.number(), self.choice("ace")
        if depth and self.random() < 0.3:
            inner, other = self.statement(0), self.statement(0)
            return self.choice(
                [
                    *[f"IF {self.condition()} THEN {inner} ELSE {other}"] * 3,
                    f"IF {self.condition()} THEN {self.choice([inner, 'GOTO 90', 'GOSUB 100'])}",
                    f"FOR j{self.choice(' %')} = i TO 2 STEP -{self.choice('12K')}\n{inner}\nNEXT",
                    f"FOR j = 0 TO 1 STEP (i + 1) / 4 : {inner} : NEXT : PRINT j;",
                    f"j = i : WHILE TRUE\n{inner} : j += 3 : IF j > 6 THEN EXIT WHILE\nWEND",
                ]
            )
        return self.choice(
            [
                *[f'{name} = {x} : PRINT {name}; TYPEOF({name}); " ";'] * 5,
                *(f"{name} {self.choice('+-*/')}= {x}", f"n% = {x}", f"a, c = c, {x}"),
                *(
                    f"{self.element()} = {x}",
                    f"{self.element()} = INT({x})",
                    f"a, e = Pair(e, {x})",
                ),
                *(f"{self.element()} += INT({x})", "W[i], W[7 - i] = W[7 - i], W[i]"),
                *(f's$ = s$ + STR$({x}) + ","', f"t += ({x},)", "t = t + (t[0], i)", "u2 = t"),
                't += (F,) : s$ += "x" : PRINT t[-1]; LEN(s$); t[SIZE(t) - i - 1]; : t += (i,)',
                *(
                    f"Put(D, i, {x})",
                    "F += 1",
                    "F, H = H, F",
                    f"ASSERT i < 7 OR {self.condition()}",
                ),
            ]
        )

    def program(self):
        lines = "\n".join(self.statement() for _ in range(self.randint(1, 4)))
        loop = f"FOR i = 0 TO 7\n{lines}\n90 NEXT"
        return f"{START}{loop}\n{END}\nEND\n100 e += 1 : RETURN"


def both_ways(text, monkeypatch):
    monkeypatch.setattr(body, "LAPS_UNWATCHED", sys.maxsize)
    monkeypatch.setattr(body, "COST_IN_STEPS", 0)
    expected = run_text(text)
    monkeypatch.setattr(body, "LAPS_UNWATCHED", -1)
    assert run_text(text) == expected, text
    return expected


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed, monkeypatch):
    assert "expected" not in both_ways(Writer(seed).program(), monkeypatch).err  # it parses


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("x = 1 : FOR i = 1 TO 99 : x *= 2 : NEXT", "Overflow"),
        ("x = I32(1) : FOR i = 1 TO 99 : x += x : NEXT", "does not fit in I32"),
        ("FOR i = 7 TO -1 STEP -1 : x = F[i] : NEXT", "out of range: -1 along axis 0 of F"),
        ("FOR i = 0 TO 9 : x = Bumped(W, i) : NEXT", "out of range: 8 along axis 0 of A"),
        ("FOR i = 250 TO 300 : U[0] = i : NEXT", "256 does not fit in U8"),
        ("FOR i = 9 TO 0 STEP -1 : x = Noisy(i) + 9 \\ i + Noisy(1) : NEXT", "Division by zero"),
        ("FOR i = 0 TO 9 : x = i > 8 AND never > 0 : NEXT", "never has no value"),
        ("FOR i = 0 TO 9 : x = 1 : IF i = 8 THEN VIEW x = F\nNEXT", "cannot be assigned"),
        ("FOR x = 2.0 ^ 53 - 20 TO 2.0 ^ 54 : NEXT", "would never end"),
        ("FOR i = 0 TO 9 : x = F(1) + 1 : IF i = 7 THEN TILE F(8)\nNEXT", "number of tiles"),
        ('t = (1, 1, 1, 1, 1, 1, "a") : FOR i = 0 TO 6 : x = Half%(t[i]) : NEXT', "a string"),
        ("FUNCTION Down(n)\nRETURN Down(n + 1)\nEND FUNCTION\nx = Down(0)", "1,000 deep"),
        ("FOR i = 0 TO 9 : x = Softmax(ONES(i + 1))[0] + SumAll(i) \\ (9 - i) : NEXT", "error"),
    ],
)
def test_errors(lines, expected, monkeypatch):
    assert expected in both_ways(START + lines, monkeypatch).err


def test_absent_elements_take_no_part(monkeypatch):
    text = (
        "X = F32(-1 - ARANGE(6)) : TILE X(8) : T = X(0) : best = -INF\n"
        "FOR i = 0 TO 7 : best = MAX(best, T[i]) : NEXT\n"
        "FOR i = 0 TO 5 : T[i] = -2 : NEXT : PRINT best; MAX(T)"
    )
    assert both_ways(text, monkeypatch).out == "-1-2\n"


def test_an_error_in_another_file_shows_the_call(monkeypatch, tmp_path):
    (tmp_path / "lib.tbas").write_text("FUNCTION Over(x)\nRETURN 9 \\ x\nEND FUNCTION")
    text = f'IMPORT "{tmp_path}/lib.tbas"\nFOR i = 9 TO 0 STEP -1 : x = Over(i) : NEXT'
    assert "in this call of Over" in both_ways(text, monkeypatch).err


def test_a_constant_that_is_set_again_reaches_translated_functions():
    text = (
        "FUNCTION F(x)\nRETURN x * C\nEND FUNCTION\n"
        "FOR r = 1 TO 2\nCONST C = r : s = 0 : FOR i = 1 TO 999 : s += F(1) : NEXT : PRINT s\nNEXT"
    )
    assert output_of(text) == "999\n1998\n"


def test_elements_move_to_and_from_a_device():
    from tests.emulator import emulated_gpu
    from tilebasic.host.interpreter import Interpreter
    from tilebasic.host.program import run_program
    from tilebasic.runtime.launcher import Launcher
    from tilebasic.syntax.parser import parse

    text = (
        "KERNEL Inc(OUT Y(1))\nGRID 1\nY[0] = Y[0] + 1\nEND KERNEL\nSUB Via(Y)\nInc(Y)\nEND SUB\n"
        "DIM A(1) : FOR i = 1 TO 80 : A[0] += 1 : Inc(A) : A[0] += 1 : Via(A) : NEXT : s = A[0]"
    )
    assert run_program(parse(text), Interpreter(Launcher(emulated_gpu("sm_80"))))["S"] == 320


def test_a_hot_loop_leaves_the_evaluator(monkeypatch):
    steps, execute = [], Evaluator.execute
    monkeypatch.setattr(Evaluator, "execute", lambda e, node: steps.append(1) or execute(e, node))
    loop = 'F[i MOD 8] = SQR(Twice(i)) + Total(5) : t += (i,) : s$ += "x" : Put(W, 1, SIZE(t))'
    text = f"{START}FOR i = 1 TO 20000 : {loop} : NEXT : PRINT W[1]; LEN(s$); t[-1]"
    assert output_of(text) == "200022000220000\n"
    assert len(steps) < 2000


def test_a_tuple_that_a_function_extends_is_not_searched_each_time(monkeypatch):
    searches, search = [], Evaluator.is_immutable
    monkeypatch.setattr(Evaluator, "is_immutable", lambda e, x: searches.append(x) or search(e, x))
    text = (
        "FUNCTION Push(t, x)\nRETURN t + (x,)\nEND FUNCTION\nt = (0,) : DIM A(1)\n"
        "FOR i = 1 TO 2000 : t = Push(t, i) : NEXT\n"
        "t = Push(t, A) : A[0] = 5 : PRINT t[-2]; t[-1][0]"
    )
    assert output_of(text) == "20000\n"
    assert sum(type(x) is tuple for x in searches) < 200


def test_ctrl_c_stops_a_translated_loop_and_keeps_its_variables():
    from tilebasic.repl.session import Session

    session, usual = (
        Session("reference"),
        signal.signal(signal.SIGVTALRM, signal.default_int_handler),
    )
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        session.submit("n = 0 : WHILE TRUE : n += 1 : WEND")
    signal.signal(signal.SIGVTALRM, usual)
    assert session.workspace.module.frame.variables["N"] > 10_000
