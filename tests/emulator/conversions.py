"""The cvt instruction."""

import ml_dtypes
import numpy as np

from tests.emulator.arithmetic import saturate
from tests.emulator.numbers import flush, round_toward
from tests.emulator.operands import decodes, elementwise, types_of, word_among

_TO_INTEGER = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def _clamped(x, element):
    """Rounded floats as integers. NaN gives 0, but the top bit alone if either type has 64 bits."""
    limits = np.iinfo(element)
    wide = x.astype(np.float64)
    too_high = wide >= float(limits.max + 1)
    inside = np.where(too_high | np.isnan(x), 0, np.maximum(wide, limits.min)).astype(element)
    return np.where(too_high, element(limits.max), inside)


def _to_integer(i, to, source):
    if source.is_float:
        rounded = _TO_INTEGER[word_among(i, _TO_INTEGER)]
        top_bit = np.array(1 << to.bits - 1, np.uint64).astype(to.element)
        of_nan = top_bit if 64 in (to.bits, source.bits) else to.element(0)
        return [lambda x: np.where(np.isnan(x), of_nan, _clamped(rounded(x), to.element))]
    if "sat" in i.words:
        limits = np.iinfo(to.element)
        return [lambda x: np.clip(x.astype(object), limits.min, limits.max).astype(to.element)]
    return [lambda x: x.astype(to.element)]


def to_tf32(x, mode):
    bits = x.view(np.uint32)
    bias = {"rna": 0x1000, "rn": 0xFFF + (bits >> 13 & 1), "rz": 0}[mode]
    return np.where(np.isnan(x), np.float32("nan"), (bits + bias & 0xFFFFE000).view(np.float32))


def _to_float(i, to, source):
    stages = []
    if not source.is_float:
        stages.append(lambda x: x.astype(np.longdouble if source.bits == 64 else np.float64))
    if rounding := word_among(i, _TO_INTEGER):
        stages.append(_TO_INTEGER[rounding])
    if "sat" in i.words:
        stages.append(saturate)
    if "relu" in i.words:
        stages.append(lambda x: np.maximum(x, 0))
    if "satfinite" in i.words:
        largest = float(ml_dtypes.finfo(to.element).max)
        stages.append(lambda x: np.clip(x, -largest, largest))
    if to.name == "tf32":
        stages.append(lambda x: to_tf32(x, word_among(i, ("rna", "rn", "rz"))))
    elif mode := word_among(i, ("rz", "rm", "rp")):
        stages.append(lambda x: round_toward(x, to.element, mode))
    if "ftz" in i.words and to.name == "f32":
        stages.append(flush)
    return stages


@decodes("cvt", "rn rna rz rm rp rni rzi rmi rpi ftz sat satfinite relu")
def convert(i):
    to, source = types_of(i)
    stages = (_to_float if to.is_float else _to_integer)(i, to, source)
    if "ftz" in i.words and source.name == "f32":
        stages.insert(0, flush)

    def apply(x, low=None):
        if low is not None:
            x = np.array([low, x]).T.copy()
        for stage in stages:
            x = stage(x)
        return x

    return elementwise(i, apply, to, *[source] * (len(i.operands) - 1))
