"""Colours are red, green and blue from 0 to 255, on the last axis."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Colours = NDArray[np.uint8]
Rgb = tuple[int, int, int]

BLANK = (228, 228, 228)
NOT_FINITE = (255, 0, 200)
RISING = ((38, 22, 84), (48, 96, 146), (36, 156, 136), (132, 208, 84), (252, 232, 64))
SIGNED = ((36, 88, 170), (140, 184, 222), (246, 246, 246), (240, 160, 122), (180, 32, 44))
# A count that is prime, so that neighbours in a grid of any usual width differ.
_DISTINCT = np.array(
    [
        *((126, 184, 238), (255, 184, 108), (138, 214, 146), (240, 140, 140), (196, 168, 236)),
        *((238, 222, 112), (112, 216, 210), (246, 172, 214), (196, 164, 132), (176, 206, 96)),
        (160, 172, 206),
        BLANK,
    ],
    np.uint8,
)
# For lines, so each stands out on both white and black.
_INKS = (
    *((48, 128, 220), (232, 120, 24), (40, 164, 84), (220, 64, 72)),
    *((152, 104, 216), (24, 168, 176), (216, 96, 176), (160, 148, 32)),
)


def ink(number: int) -> Rgb:
    return _INKS[number % len(_INKS)]


def distinct(numbers: ArrayLike) -> Colours:
    """A negative number gives the colour of nothing."""
    numbers = np.asarray(numbers, np.int64)
    return _DISTINCT[np.where(numbers < 0, -1, numbers % (len(_DISTINCT) - 1))]


def blend(stops: Any, shares: NDArray[np.float64]) -> Colours:
    """`shares` run from 0 to 1."""
    at = np.linspace(0, 1, len(stops))
    channels = [np.interp(shares, at, channel) for channel in zip(*stops, strict=True)]
    return np.stack(channels, -1).round().astype(np.uint8)


def brightness(colours: Colours) -> NDArray[np.float64]:
    return np.asarray(colours @ np.array([0.299, 0.587, 0.114]) / 255)


def ink_on(colour: Colours) -> Rgb:
    return (0, 0, 0) if brightness(colour) > 0.5 else (255, 255, 255)
