"""Compares BACKWARD with central differences of the forward call, in F64."""

import numpy as np

import tilebasic as tb
from tilebasic.runtime.recorder import Recorder
from tilebasic.runtime.variants import DerivedVariants, variants_of


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def is_float(x):
    return isinstance(x, np.ndarray) and x.dtype.kind not in "biu"


def seeds_for(results):
    floats = [y for y in as_tuple(results) if is_float(y)]
    return tuple(normal(*y.shape, seed=7 + at, dtype=y.dtype) for at, y in enumerate(floats))


def assert_matches_differences(function, *args, backward=None, tolerance=1e-6, **named):
    """Along two random directions for each float array. `backward` may be on another device."""
    seeds = seeds_for(function(*args, **named))
    gradients = as_tuple((backward or function.backward)(seeds, *args, **named))
    values = [*args, *named.values()]
    places = [at for at, x in enumerate(values) if is_float(x)]
    assert [g.shape for g in gradients] == [values[at].shape for at in places]

    def loss(at, step):
        moved = [x + step if place == at else x for place, x in enumerate(values)]
        results = function(*moved[: len(args)], **dict(zip(named, moved[len(args) :], strict=True)))
        floats = filter(is_float, as_tuple(results))
        return sum(np.sum(y * seed) for y, seed in zip(floats, seeds, strict=True))

    for at, gradient in zip(places, gradients, strict=True):
        for turn in range(2):
            direction = normal(*gradient.shape, seed=100 + turn)
            expected = (loss(at, 1e-6 * direction) - loss(at, -1e-6 * direction)) / 2e-6
            found = np.sum(gradient * direction)
            scale = 1 + np.linalg.norm(gradient)
            assert abs(found - expected) <= tolerance * scale, f"argument {at}: {found} {expected}"
    return gradients


def check(source, device, *args, **named):
    """The source defines F. Its differences are always taken on the reference device."""
    backward = tb.compile(source, device).F.backward
    function = tb.compile(source, "reference").F
    return assert_matches_differences(function, *args, backward=backward, **named)


def launches_of(call, monkeypatch):
    """The name of each kernel that a call's plan launches, with its IR if it is derived."""
    seen, launch = [], Recorder.launch

    def noting(recorder, routine, *rest):
        variants = variants_of(routine)
        is_derived = isinstance(variants, DerivedVariants)
        seen.append((routine.name, variants.only.lowered.kernel if is_derived else None))
        return launch(recorder, routine, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "launch", noting)
        call()
    return seen
