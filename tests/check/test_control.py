"""Random programs with loops, branches and early exits, against the same program in Python."""

import random

import pytest

from tests.check.helpers import in_kernel, printed

NAMES = ("a", "b", "c")


class Writer:
    """Writes each statement in both languages."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.basic, self.python, self.count = [], [], 0

    def line(self, depth, basic, python):
        self.basic.append(basic)
        self.python += [" " * depth + part for part in python.splitlines()]

    def term(self, counters):
        return str(self.random.choice([*NAMES, *counters, "n", self.random.randrange(7)]))

    def number(self, counters, bound):
        text = f"({self.term(counters)} * 3 + {self.term(counters)})"
        return f"{text} MOD {bound}", f"{text} % {bound}"

    def block(self, depth, loops):
        self.line(depth, "", "pass")
        for _ in range(self.random.randint(1, 3)):
            kinds = [self.assign] * 2 + [self.leave] * (depth > 1)
            kinds += [self.branch, self.branch, self.count_loop, self.while_loop] * (depth < 5)
            self.random.choice(kinds)(depth, loops)

    def assign(self, depth, loops):
        name, (basic, python) = self.random.choice(NAMES), self.number(loops.values(), 11)
        self.line(depth, f"{name} = {basic}", f"{name} = {python}")

    def leave(self, depth, loops):
        word = self.random.choice([*loops, *loops, "RETURN"])
        if word == "RETURN":
            self.line(depth, "RETURN a + 100, b, c", "return a + 100, b, c")
        else:
            self.line(depth, f"EXIT {word}", f"raise Exit{word}")

    def branch(self, depth, loops):
        for basic_word, python_word in [("IF", "if"), ("ELSEIF", "elif")][
            : self.random.randint(1, 2)
        ]:
            basic, python = self.number(loops.values(), 3)
            self.line(depth, f"{basic_word} {basic} = 0 THEN", f"{python_word} {python} == 0:")
            self.block(depth + 1, loops)
        if self.random.random() < 0.5:
            self.line(depth, "ELSE", "else:")
            self.block(depth + 1, loops)
        self.line(depth, "END IF", "")

    def counter(self):
        self.count += 1
        return f"i{self.count}"

    def count_loop(self, depth, loops):
        i, step = self.counter(), self.random.choice([1, 1, 2, -1])
        start, (basic, python) = self.random.randrange(3), self.number(loops.values(), 5)
        header = f"{i}, last{i} = {start}, {python}\ntry:\n while ({i} - last{i}) * {step} <= 0:"
        self.line(depth, f"FOR {i} = {start} TO {basic} STEP {step}", header)
        self.block(depth + 2, {**loops, "FOR": i})
        self.line(depth, "NEXT", f"  {i} += {step}\nexcept ExitFOR: pass")
        self.line(depth, f"c = c + {i}", f"c = c + {i}")

    def while_loop(self, depth, loops):
        i, (basic, python) = self.counter(), self.number(loops.values(), 4)
        header = f"{i} = 0\ntry:\n while {i} < {python}:\n  {i} += 1"
        self.line(depth, f"{i} = 0\nWHILE {i} < {basic}\n{i} += 1", header)
        self.block(depth + 2, {**loops, "WHILE": i})
        self.line(depth, "WEND", "except ExitWHILE: pass")


@pytest.mark.parametrize("seed", range(40))
def test_random_control_flow(seed):
    writer = Writer(seed)
    writer.line(0, "FUNCTION F(n)", "def f(n):")
    writer.line(1, "a = 1 : b = n : c = 2", "a, b, c = 1, n, 2")
    writer.block(1, {})
    writer.block(1, {})
    writer.line(1, "RETURN a, b, c\nEND FUNCTION", "return a, b, c")
    scope = {name: type(name, (Exception,), {}) for name in ("ExitFOR", "ExitWHILE")}
    exec("\n".join(writer.python), scope)
    program = in_kernel("FOR n = 0 TO 7 : PRINT F(n) : NEXT", "\n".join(writer.basic))
    assert printed(program).splitlines() == [str(scope["f"](n)) for n in range(8)]


PROGRAMS = {
    "a float step": ("FOR x = 0 TO 1 STEP 0.25 : PRINT x; : NEXT : PRINT x", "00.250.50.7511.25"),
    "a float end": ("FOR i = 0 TO z + 5 / 2 : PRINT i; : NEXT : PRINT i", "0123"),
    "a float end, downward": (
        "FOR i = 3 TO z + 1 / 2 STEP z - 1 : PRINT i; : NEXT : PRINT i",
        "3210",
    ),
    "no end": ("FOR i = 0 TO INF\nIF i = 2 THEN EXIT FOR\nNEXT : PRINT i", "2"),
    "the largest end": (
        "FOR i = 0 TO &H7FFFFFFFFFFFFFFF\nIF i = 2 THEN EXIT FOR\nNEXT : PRINT i",
        "2",
    ),
    "the largest end, at run time": (
        "IF z = 0 THEN n = &H7FFFFFFFFFFFFFFF\nFOR i = 0 TO n\nIF i THEN EXIT FOR\nNEXT : PRINT i",
        "1",
    ),
    "the largest end, in steps": (
        "FOR i = z - 3 TO &H7FFFFFFFFFFFFFFF STEP 2\nIF i > 0 THEN EXIT FOR\nNEXT : PRINT i",
        "1",
    ),
    "an unsigned end": ("FOR i = 0 TO U64(1) SHL 63\nIF i THEN EXIT FOR\nNEXT : PRINT i", "1"),
    "an end that is no number": ("FOR i = 0 TO z + NAN : PRINT 7 : NEXT : PRINT i", "0"),
    "an assigned counter": ("FOR i = 0 TO 5 : PRINT i; : i += 1 : NEXT : PRINT i", "0246"),
    "a percent counter": ("FOR i% = 0 TO z + 2 : PRINT i%; : NEXT : PRINT i%", "0123"),
    "bounds read once": ("n = 2 : FOR i = 0 TO n : n += 1 : NEXT : PRINT n", "5"),
    "a tile from a scalar": (
        "s = 0 : FOR i = 0 TO z + 1 : s += ARANGE(2) : NEXT : PRINT s",
        "0  2",
    ),
    "a shape that grows in stages": (
        "x = 0 : y = 0 : FOR i = 0 TO z + 1\n"
        "x, y = x + y + ARANGE(2), y + COLUMN(ARANGE(2))\nNEXT : PRINT x",
        "0  2\n1  3",
    ),
    "shapes that agree once settled": (
        "x = 0 : y = 0 : FOR i = 0 TO z + 1\n"
        "IF i = 0 THEN x = ONES(2, 2) ELSE x = y + ARANGE(2)\ny = ONES(2, 2)\nNEXT : PRINT x",
        "1  2\n1  2",
    ),
    "integer to float": ("s = 1 : FOR i = 0 TO z + 1 : s = s / 2 : NEXT : PRINT s", "0.25"),
    "types pass along": (
        "a = 0 : b = 0 : FOR i = 0 TO z + 1 : a = b : b = F64(0.5) : NEXT : PRINT a; TYPEOF(a)",
        "0.5F64",
    ),
    "a new variable": ("FOR i = 0 TO z + 2 : t = i * 2 : NEXT : PRINT t", "4"),
    "set in one iteration": ("FOR i = 0 TO z + 3\nIF i = 1 THEN t = 7\nNEXT : PRINT t", "7"),
    "set on the path taken": ("IF z = 0 THEN t = 3\nIF z = 0 THEN PRINT t", "3"),
    "set in the iteration before": (
        "FOR i = 0 TO z + 3\nIF i > 0 THEN PRINT last;\nlast = i * i\nNEXT",
        "014",
    ),
    "set in the first iteration": (
        "FOR i = 0 TO z + 2\nIF i = 0 THEN t = ARANGE(2) ELSE t[1] += i\nNEXT : PRINT t",
        "0  4",
    ),
    "set in the first iteration, under a built-in's name": (
        "FOR i = 0 TO z + 2\nIF i = 0 THEN max = 1 ELSE max = MAX(max, i)\nNEXT : PRINT max",
        "2",
    ),
    "read once OR has let it be set": (
        "FOR i = 0 TO z + 3 : x = i * 3 MOD 4\nIF i = 0 OR x > top THEN top = x\nNEXT : PRINT top",
        "3",
    ),
    "kept from an earlier iteration": (
        "FOR i = 0 TO z + 3\nIF i MOD 2 = 0 THEN is_late = i > 0\nPRINT is_late;\nNEXT",
        "FALSEFALSETRUETRUE",
    ),
    "kept by an outer loop": (
        "FOR i = 0 TO 1 : FOR j = 0 TO z + 1\nIF i + j THEN PRINT p;\np = i * 2 + j\nNEXT : NEXT",
        "012",
    ),
    "set on the path taken, and then used again": (
        "FOR i = 0 TO z + 1\nIF i THEN t = ONES(2)\nIF i THEN PRINT t\nt = ONES(3)\nNEXT",
        "1  1",
    ),
    "a name used again": ("t = ONES(3) : FOR i = 0 TO z : t = ONES(2) : PRINT t : NEXT", "1  1"),
    "a local tile": (
        "DIM t(2, 3) AS I32 : FOR i = 0 TO z + 1 : t[i, i TO i + 1] += i + 1 : NEXT : PRINT t",
        "1  1  0\n0  2  2",
    ),
    "a stepped assignment": (
        "t = ARANGE(6) : t[z + 5 TO z + 1 STEP -2] = ARANGE(3) : PRINT t",
        "0  2  2  1  4  0",
    ),
    "a swap": ("a = z : b = 1 : FOR i = 0 TO z + 2 : a, b = b, a : NEXT : PRINT a; b", "10"),
    "a dead side": ('IF TYPEOF(z) = F16 THEN PRINT 1 + "a" ELSE PRINT 2', "2"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_kernel_does_as_the_host_does(name):
    text, expected = PROGRAMS[name]
    assert printed(f"z = 0\n{text}") == expected
    assert printed(in_kernel(f"z = BID\n{text}")) == expected


def test_a_scalar_is_a_tile_from_the_first_iteration():
    text = "s = 1 : FOR i = 0 TO BID + 1 : PRINT SUM(s ALONG 0); : s += ARANGE(3) : NEXT : PRINT"
    assert printed(in_kernel(text)) == "36"


def test_deeply_nested_loops_settle_quickly():
    heads = "".join(f"s{n} = 0 : FOR i{n} = 0 TO BID\n" for n in range(25))
    tails = "".join(f"s{n} += ONES(2) : NEXT\n" for n in reversed(range(25)))
    assert printed(in_kernel(f"{heads}{tails}PRINT s0")) == "1  1"
