"""A bare call under JAX's transformations. They run on a GPU if JAX has one."""

import numpy as np
import pytest

import tilebasic as tb
from tests.python.test_tracing import SOURCE

jax = pytest.importorskip("jax")
jnp = jax.numpy
k = tb.compile(SOURCE, "reference" if jax.default_backend() == "cpu" else None)
X, Y = np.random.default_rng(0).normal(size=(2, 3, 5)).astype("f")


def ours(x, y):
    first, _, second = k.Pair(x, Y=y)
    return (k.Scale(first + second, by=0.5, Size=4, F=k.Square) + k.Cubed(x)).sum()


def theirs(x, y):
    return ((2 * x * x + 3 * y) ** 2 * 0.5 + x**3).sum()


def assert_close(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


TRANSFORMATIONS = {
    "jit": jax.jit,
    "grad": lambda f: jax.grad(f, (0, 1)),
    "jit of grad": lambda f: jax.jit(jax.value_and_grad(f, 1)),
    "grad of jit": lambda f: jax.grad(jax.jit(f)),
    "vmap of grad": lambda f: jax.jit(jax.vmap(jax.grad(f))),
    "checkpoint": lambda f: jax.jit(jax.grad(jax.checkpoint(f))),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_a_transformation(name):
    transform, x, y = TRANSFORMATIONS[name], jnp.asarray(X), jnp.asarray(Y)
    assert_close(transform(ours)(x, y), transform(theirs)(x, y))


def test_a_traced_number_and_a_numpy_array_are_arguments():
    scaled = jax.jit(lambda y, by: k.Pair(X, k.Scale(y, by=by))[::2])
    for by in (2.0, 0.25):
        assert_close(scaled(Y, by), (2 * X * X, 3 * Y * by))


@pytest.mark.slow
def test_traced_numbers_that_a_kernel_checks():
    x = jnp.asarray(X)
    assert_close(jax.jit(tb.std.Dropout)(x, p=0.5, seed=7), tb.std.Dropout(x, 0.5, 7))


def test_what_is_refused():
    x = jnp.asarray(X[0])
    with pytest.raises(tb.TileBasicError, match="writes to an argument"):
        jax.jit(lambda x: k.Scale(x, x))(x)
    with pytest.raises(tb.TileBasicError, match="depend on its arrays' elements"):
        jax.jit(k.Positive)(x)
    with pytest.raises(tb.TileBasicError, match="no second derivatives"):
        jax.grad(lambda x: jax.grad(ours)(x, x).sum())(x)
    with pytest.raises(Exception, match="rule of its own"):
        jax.block_until_ready(jax.grad(lambda x: k.Tally(x)[0])(x))


@pytest.mark.slow
def test_library_entries(monkeypatch):
    if jax.default_backend() == "cpu":
        monkeypatch.setenv("TILEBASIC_DEVICE", "reference")

    def ours(x, w):
        values, places = tb.std.TopK(tb.std.Softmax(tb.std.MatMul(x, w.T)), 2)
        return (values * places).sum()

    def theirs(x, w):
        values, places = jax.lax.top_k(jax.nn.softmax((x[:, None] * w).sum(2)), 2)
        return (values * places).sum()

    assert_close(*(jax.jit(jax.value_and_grad(f, (0, 1)))(X, Y) for f in (ours, theirs)))
