"""The few things that BACKWARD does to whole arrays. A launch plan can record each of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Protocol

from tilebasic.folders import data_folder
from tilebasic.host.builder import HostBuilder
from tilebasic.ir.core import Shape
from tilebasic.operations.eager import strides_after_reshape
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.strides import axis_order
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax.parser import parse_file
from tilebasic.values.core import HostArray, Routine, Term, TopLevel


class _NoNames(TopLevel):
    is_final = True

    def __call__(self, key: str) -> None:
        return None


@cache
def _kernels() -> dict[str, Routine]:
    definitions = parse_file(data_folder("stdlib") / "gradients.tbas").definitions
    return {node.name.text: Routine(node, _NoNames()) for node in definitions.values()}


class _Host(Protocol):
    @property
    def builder(self) -> object: ...

    @property
    def launcher(self) -> Launcher: ...


class Workshop:
    def __init__(self, host: _Host) -> None:
        assert isinstance(host.builder, HostBuilder)
        self.builder, self.launcher = host.builder, host.launcher

    def launch(self, name: str, *args: Term) -> None:
        self.launcher.call(_kernels()[name], args, {})

    def flat(self, count: int, dtype: DType, zeroed: bool = False) -> HostArray:
        return self.builder.allocate((count,), dtype, None, zeroed)

    def like(self, model: HostArray, dtype: DType | None = None) -> HostArray:
        """Dense, with its axes in the same order. Its elements may be anything."""
        order = axis_order(model.shape, model.strides)
        return self.builder.allocate(model.shape, dtype or model.dtype, order, False)

    def copy(self, source: HostArray, model: HostArray) -> HostArray:
        """In the model's type and order."""
        copy = self.like(model)
        self.builder.transfer(copy, source)
        return copy

    def repeated(self, number: Term | None, model: HostArray) -> HostArray:
        """One number, or zero, in every element of a read-only array."""
        one = self.flat(1, model.dtype, zeroed=number is None)
        if number is not None:
            self.launch("Fill", one, number)
        return replace(one, shape=model.shape, strides=(0,) * len(model.shape), readonly=True)

    def reshaped(self, array: HostArray, shape: Shape) -> HostArray:
        if (strides := strides_after_reshape(array, shape)) is not None:
            return replace(array, shape=shape, strides=strides)
        dense = self.builder.allocate(array.shape, array.dtype, None, False)
        self.builder.transfer(dense, array)
        return self.reshaped(dense, shape)

    def add(self, a: HostArray, b: HostArray, total: HostArray) -> None:
        order = axis_order(total.shape, total.strides)
        self.launch("SumPair", *(permuted(x, order) for x in (a, b, total)))

    def sum_parts(self, parts: HostArray, count: int, total: HostArray) -> None:
        """Both are flat."""
        size = math.prod(total.shape)
        self.launch("SumParts", replace(parts, shape=(count, size), strides=(size, 1)), total)


def permuted(array: HostArray, order: Sequence[int]) -> HostArray:
    shape, strides = (tuple(axes[at] for at in order) for axes in (array.shape, array.strides))
    return replace(array, shape=shape, strides=strides)
