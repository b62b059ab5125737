"""Each example runs as a user would run it, and its kernels are held to NumPy or PyTorch."""

import re

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.cluster.vq import kmeans2
from torch.nn import functional

import tilebasic as tb
from benchmarks.kernels import path_of
from benchmarks.numerics import laplacian
from tests.command import tilebasic
from tests.kernels.helpers import assert_equal, floats, integers
from tests.stdlib.helpers import assert_close, exact

pytestmark = pytest.mark.devices("cpu", "gpu")


@pytest.fixture
def run(device):
    def run(name, *options):
        status, out, err = tilebasic(path_of(name), "--device", device.name, *options)
        assert (status, err) == (0, "")
        return out

    return run


def table(text):
    """The numbers of each line that starts with one."""
    lines = (line for line in text.splitlines() if line[:1].isdigit())
    return np.array([re.findall(r"-?[\d.]+", line) for line in lines], float)


@pytest.mark.parametrize("name", ["add", "splitk", "threads"])
def test_programs_that_check_themselves(run, name):
    assert run(name) == "TRUE\n"


def test_ladder(run):
    assert [line.split()[-1] for line in run("ladder").splitlines()[1:]] == ["TRUE"] * 5


def test_the_dialects_product_takes_any_sizes(device):
    p, q = floats(70, 20), floats(20, 100)
    multiply = tb.load(path_of("add").with_name("dialect.bas"), device)
    assert_close(multiply(P=p, Q=q), 2 * exact(p) @ exact(q), "F32")


def test_quantised(run, device):
    # Rounding to 15 levels over some 2.8 deviations leaves 2.8 / 7 / sqrt(12) of one.
    assert re.search(r"error: 1[12]%", run("quantised"))
    kernels = tb.load(path_of("quantised"), device)
    x, w = floats(48, 1000, dtype="F16"), integers(1000, 304, low=-7, high=7, dtype="F16")
    w[::128] = 7
    w *= 2.0 ** integers(304, low=-3, high=3)  # so 4 bits lose nothing
    assert_close(kernels.QuantisedMatMul(x, *kernels.Quantise(w)), exact(x) @ exact(w), "F16")


def test_histogram(run):
    totals, counts = table(run("histogram")).T
    expected = np.convolve(np.convolve([1] * 6, [1] * 6), [1] * 6) / 216 * 1e6
    assert totals.tolist() == [*range(3, 19)] and counts.sum() == 1e6
    assert (abs(counts - expected) < 4 * np.sqrt(expected)).all()


def filtered(planes, weights):
    reach = len(weights) // 2
    padded = functional.pad(exact(planes)[:, None], [reach] * 4, mode="replicate")
    return functional.conv2d(padded, exact(weights)[None, None])[:, 0].numpy()


@pytest.mark.parametrize("shape", [(37, 70, 3), (5, 3)], ids=str)
def test_edges(run, shape):
    picture = integers(*shape, low=0, high=255, dtype="U8")
    Image.fromarray(picture).save("in.png")
    outputs = ("--output", "Blurred=soft.png", "--output", "Edges=edges.png")
    run("edges", "--input", "Picture=in.png", *outputs)
    bell, sobel = np.array([1, 4, 6, 4, 1]) / 16, np.outer([1, 2, 1], [-1, 0, 1])
    soft = np.floor(filtered(np.atleast_3d(picture).transpose(2, 0, 1), np.outer(bell, bell)) + 0.5)
    assert_equal(np.array(Image.open("soft.png")), soft.transpose(1, 2, 0).reshape(shape))
    steepest = np.hypot(filtered(soft, sobel), filtered(soft, sobel.T)).max(0)
    assert_equal(np.array(Image.open("edges.png"), float), steepest.clip(0, 255), atol=1.001)


def test_mandelbrot(run):
    run("mandelbrot")
    black = (np.array(Image.open("mandelbrot.png")) == 0).all(-1)[2::5, ::5]  # off the real axis
    c = -2.3 + 0.02 * np.arange(160) + 1j * (1.192 - 0.02 * np.arange(120)[:, None])
    z = 0 * c
    for _ in range(200):
        z = np.where(abs(z) < 16, z * z + c, z)
    assert (black != (abs(z) < 16)).sum() < 10  # F32 decides a few points on the border otherwise


def test_life(run, device):
    assert run("life").endswith(f"\n{36 + 3 * 5} cells are alive\n")  # a glider each 30 generations
    board = integers(36, 60, low=0, high=1).astype(bool)
    padded = np.pad(board.astype(int), 1)
    neighbours = np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).sum((2, 3)) - board
    after = tb.load(path_of("life"), device).Generation(board)
    assert_equal(after, (neighbours == 3) | (board & (neighbours == 2)))


def test_heat(run, device):
    before, after = map(int, re.findall(r": (\d+)", run("heat")))
    assert 0.9 * before < after < before and Image.open("heat.png").size == (256, 256)
    plate = floats(37, 80)
    stencil = exact([[0, 0.2, 0], [0.2, 0.2, 0.2], [0, 0.2, 0]])[None, None]
    expected = functional.conv2d(exact(plate)[None], stencil, padding=1)[0]
    assert_close(tb.load(path_of("heat"), device).Diffuse(plate, 0.2), expected, "F32")


def test_wave(run, device):
    first, _, last = map(int, re.findall(r" (\d+)", run("wave")))
    assert first == last > 0 and Image.open("wave.png").size == (48, 48)  # nothing leaves
    start = now = before = floats(5, 9, 70, dtype="F64")
    for _ in range(3):
        around = sum(np.roll(now, step, axis) for axis in range(3) for step in (1, -1))
        now, before = 2 * now - before + 0.09 * (around - 6 * now), now
    assert_equal(tb.load(path_of("wave"), device).Wave(start, 3, 0.3, "wrap"), now, atol=1e-12)


def test_denoise(run):
    def windows(x, radius):
        side = 2 * radius + 1
        return np.lib.stride_tricks.sliding_window_view(np.pad(x, radius, "edge"), (side, side))

    picture = integers(21, 70, low=0, high=255, dtype="U8")
    Image.fromarray(picture).save("in.png")
    run("denoise", "--input", "Picture=in.png", "--output", "Clean=clean.png")
    median, squares = np.median(windows(picture, 1), (2, 3)), np.arange(-3, 4) ** 2
    near = windows(median, 3)
    gaps = np.add.outer(squares, squares) / 4 + (near - median[..., None, None]) ** 2 / 400
    expected = np.average(near, (2, 3), np.exp(-gaps / 2))
    assert_equal(np.array(Image.open("clean.png"), float), expected, atol=0.501)


def test_nbody(run, device):
    _, radii, energies = table(run("nbody")).T
    assert radii[-1] < 0.6 * radii[0] and np.ptp(energies) < 1e-3 * abs(energies[0])
    place, mass = floats(3, 72), abs(floats(72))
    gap = place[:, None, :].astype(float) - place[:, :, None]
    pull = (gap * mass / ((gap**2).sum(0) + 0.01) ** 1.5).sum(2)
    assert_close(tb.load(path_of("nbody"), device).Gravity(place, mass)[0], pull, "F32")


def test_training(run, device):
    _, losses, right = table(run("train")).T
    assert (np.diff(losses) < 0).all() and right[0] < 60 and right[-1] > 90

    kernels, labels = tb.load(path_of("train"), device), integers(600, low=0, high=2, dtype="I64")
    arrays = floats(600, 2), floats(2, 64), floats(64), floats(64, 3), floats(3)
    x, w1, b1, w2, b2 = tracked = [exact(array).requires_grad_() for array in arrays]
    functional.cross_entropy((x @ w1 + b1).relu() @ w2 + b2, torch.from_numpy(labels)).backward()
    for ours, theirs in zip(
        kernels.Losses.backward(1 / 600, *arrays, labels), tracked, strict=True
    ):
        assert_close(ours, theirs.grad, "F32")


def test_the_manual_lists_every_program():
    page = (path_of("add").parents[1] / "docs" / "programs.md").read_text("utf-8")
    names = [path.name for path in path_of("add").parent.glob("*.*bas")]
    assert names and [name for name in names if f"programs/{name}" not in page] == []


@pytest.mark.slow
def test_cg(run, device):
    assert run("cg") == "The middle is at 1250.00 after 50 steps\nSolve agrees: TRUE\n"
    a, x = laplacian(70), floats(4900, dtype="F64")
    found, _ = tb.load(path_of("cg"), device).Cg(a.indptr, a.indices, a.data, a @ x, 1e-13)
    np.testing.assert_allclose(found, x, atol=1e-9)


def test_kmeans(run, device):
    assert run("kmeans") == "   0   0\n   9   1\n   4   8\n300  300  300 points\n"
    for width, k in ((3, 5), (40, 30)):
        points = floats(301, width, dtype="F64")
        centres, labels = tb.load(path_of("kmeans"), device).KMeans(points, k, 4)
        expected = kmeans2(points, points[:k], 4, minit="matrix")
        assert_close(centres, expected[0], "F64")
        assert_equal(labels, expected[1])


@pytest.mark.slow
def test_spectrum(run):
    assert re.fullmatch(r"Tones at 50  120 Hz\nThe noise fell from 1 to 0\.0\d\n", run("spectrum"))


@pytest.mark.slow
def test_montecarlo(run):
    price, error = map(float, re.findall(r"\d\.\d+", run("montecarlo")))
    steps = np.random.default_rng(0).normal(0.03 / 12, 0.2 / 12**0.5, (200_000, 12))
    payoffs = np.exp(-0.05) * np.maximum(100 * np.exp(steps.cumsum(1)).mean(1) - 100, 0)
    assert abs(price - payoffs.mean()) < 4 * error < 0.3


def test_kriging(run):
    span, error = map(float, re.findall(r"\d\.\d+", run("kriging")))
    assert span > 1 and error < 0.01
