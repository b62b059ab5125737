import contextlib
import io
import textwrap

import numpy as np
import pytest

import tilebasic as tb
from tilebasic.check.arguments import ArrayArgument, ConstantArgument, ScalarArgument, collapse
from tilebasic.check.kernel import lower
from tilebasic.check.signature import Signature
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.loading import load
from tilebasic.host.program import run_program
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax.parser import parse
from tilebasic.values.core import dtype_of


def printed(text):
    """What a program prints, with its kernels on the reference device."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        run_program(parse(textwrap.dedent(text)), Interpreter(Launcher("reference")))
    return out.getvalue().removesuffix("\n")


def failure(text):
    with pytest.raises(tb.TileBasicError) as caught:
        printed(text)
    return caught.value


def underlined(error):
    span = error.span
    return span.source.line(span.line)[span.column - 1 : span.end_column - 1]


def in_kernel(statements, definitions=""):
    """A program that runs host-like statements in one block."""
    return f"KERNEL Main()\nGRID 1\n{statements}\nEND KERNEL\nMain()\n{definitions}"


def kernel(text):
    """The text's kernel K, on the reference device."""
    return tb.compile(textwrap.dedent(text), device="reference").K


def routine(text):
    return load(parse(textwrap.dedent(text))).routines["K"]


def lowered(text, choice=(), **given):
    """Lower the text's kernel K for an argument, by its key, to each parameter."""
    signature, arguments, shapes = Signature(routine(text)), {}, {}
    for group, parameter in enumerate(signature.parameters):
        key = parameter.name.key
        value = given[key]
        if not isinstance(value, np.ndarray):
            arguments[key] = (ConstantArgument if parameter.is_const else ScalarArgument.of)(value)
            continue
        layout = value.shape, [stride // value.itemsize for stride in value.strides]
        shapes[key], strides = collapse(*layout) if key in signature.flat else layout
        arguments[key] = ArrayArgument.of(dtype_of(value), shapes[key], strides, 0, group)
    return lower(signature.routine, arguments, lambda size: shapes[size.key][size.axis], choice)


def ops_of(result, kind):
    return [op for op in result.kernel.walk() if isinstance(op, kind)]
