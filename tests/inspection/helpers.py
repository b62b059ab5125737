import re

from tests.command import tilebasic
from tilebasic.host.loading import load
from tilebasic.inspection.calls import KernelCall
from tilebasic.syntax.parser import parse, parse_prompt


def call_of(source, *args, over=(), **keywords):
    """A call of the text's first KERNEL."""
    name = re.search(r"KERNEL (\w+)\(", source)[1]
    routine = load(parse(source, "main.tbas")).routines[name.upper()]
    return KernelCall.of(routine, args, {k.upper(): v for k, v in keywords.items()}, over)


def kernel(parameters, body):
    """Its first line of work is line 2."""
    return f"KERNEL K({parameters})\n{body.strip()}\nEND KERNEL\n"


def run(folder, text, *options):
    path = folder / "main.tbas"
    path.write_text(text, "utf-8")
    return tilebasic(path, *(options or ("--device", "reference")))


def output(folder, text, *options):
    status, out, err = run(folder, text, *options)
    assert (status, err) == (0, "")
    return out


def error(folder, text):
    status, _, err = run(folder, text)
    assert status == 1 and "internal error" not in err, err
    return err


def typed(stepper, text):
    stepper.execute(parse_prompt(text).body)


def value(stepper, text):
    return stepper.value_of(parse_prompt(text).body[0].value)


MULTIPLY = """\
KERNEL Multiply(A(M, K), B(K, N), OUT C(M, N))
  TILE A(128, 64), B(64, 128), C(128, 128)
  acc = 0
  FOR s = 0 TO TILES(A, 1) - 1
    acc = MMA(A(BID(0), s), B(s, BID(1)), acc)
  NEXT
  C(BID(0), BID(1)) = acc
END KERNEL
"""
