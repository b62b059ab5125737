import subprocess
import sys

import numpy as np
import pytest

from benchmarks.cases import CASES
from tests.emulator import emulated_gpu
from tests.kernels.helpers import check_table, kernel
from tilebasic import doctor
from tilebasic.devices.cuda import discovery
from tilebasic.devices.cuda.sass import assemble
from tilebasic.devices.gpu.device import open_gpu
from tilebasic.errors import TileBasicError


class FakeLibrary:
    """Answers as libcuda does."""

    def __init__(self, start=0, version=13000, capability=(9, 0)):
        def answering(answer):
            return lambda out, *arguments: out.__setitem__(0, answer(*arguments))

        self.cuInit = lambda flags: start
        self.cuDriverGetVersion = answering(lambda: version)
        self.cuDeviceGetCount = answering(lambda: 1)
        self.cuDeviceGet = answering(lambda ordinal: ordinal)
        self.cuDeviceGetAttribute = answering(lambda which, device: capability[which - 75])


@pytest.mark.parametrize(
    ("library", "words"),
    [
        (FakeLibrary(start=100), "CUDA_VISIBLE_DEVICES"),
        (FakeLibrary(start=3), "spawn"),
        (FakeLibrary(start=803), "error 803"),
        (FakeLibrary(version=11080), "CUDA 11.8, and TileBASIC needs 12.0"),
        (FakeLibrary(capability=(7, 5)), "sm_75, and TileBASIC needs sm_80"),
        (FakeLibrary(), "pip install cuda-bindings"),
    ],
)
def test_one_line_says_what_is_wrong(monkeypatch, library, words):
    monkeypatch.setattr(discovery.ctypes, "CDLL", lambda name: library)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    assert words in discovery.why_no_gpu()
    assert "\n" not in discovery.why_no_gpu()


def test_a_gpu_that_is_not_there(monkeypatch):
    monkeypatch.setattr(discovery.ctypes, "CDLL", lambda name: FakeLibrary())
    with pytest.raises(TileBasicError, match="there is no GPU 70"):
        open_gpu(70)


def test_with_no_driver_nothing_heavy_is_imported():
    script = """if True:
        import sys
        from tilebasic.devices.cuda import discovery
        discovery.LIBRARY = "libabsent.so"
        print(discovery.why_no_gpu(), {"numpy", "cuda.bindings", "llvmlite"} & set(sys.modules))"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert output == "no NVIDIA driver was found: install one, or use the cpu device set()\n"


@pytest.mark.parametrize(
    ("capability", "arch"),
    [
        (80, "sm_80"),
        (87, "sm_86"),
        (90, "sm_90a"),
        (103, "sm_100"),
        (121, "sm_120"),
        (150, "sm_120"),
    ],
)
def test_a_gpu_gets_the_newest_ptx_it_can_run_and_its_own_shared_memory(capability, arch):
    target = discovery.target_for(capability, 12345, 13000)
    assert (target.arch, target.shared_bytes) == (arch, 12345)


@pytest.mark.parametrize(("driver", "version"), [(12000, "8.0"), (12060, "8.1"), (12070, "8.6")])
def test_hopper_shares_loads_in_clusters_only_where_the_driver_has_the_fences(driver, version):
    device, square = emulated_gpu("sm_90a", sm_count=2), np.ones((512, 512), np.float16)
    device.target = discovery.target_for(90, 227 << 10, driver)
    programs, load = [], device.driver.load
    device.driver.load = lambda program: programs.append(program) or load(program)
    product = CASES["matmul"].call([square[:256, :64], square[:64]], device)
    (program,) = programs
    assert (product == 64).all() and f".version {version}" in program.ptx
    assert ("multicast" in program.ptx) == ("sync_restrict" in program.ptx) == (version == "8.6")


@pytest.mark.parametrize("capability", [80, 86, 89, 90])
def test_the_oldest_driver_gets_ptx_that_it_reads(capability):
    target = discovery.target_for(capability, 99 << 10, 12000)
    device = emulated_gpu(target.arch)
    device.target = target
    programs, load = [], device.driver.load
    device.driver.load = lambda program: programs.append(program) or load(program)
    x = np.float32([1, 2.1, 1000])
    check_table(device, {"x": x}, {"F32(F8E4M3(x))": np.float32([1, 2, 448])})
    assert ".version 8.0" in programs[0].ptx
    assert assemble(programs[0].ptx, target.arch).registers


def sum_of_matrices(count, device):
    names = [f"A{at}" for at in range(count)]
    heading = ", ".join(f"{name}(M{name}, N{name})" for name in names)
    body = "\n".join(f"total += {name}[0, 1]" for name in names)
    source = (
        f"KERNEL Many({heading}, OUT Y(1))\nGRID 1\ntotal = 0\n{body}\nY[0] = total\nEND KERNEL"
    )
    return kernel(source, device)(*[np.ones((2, 2), np.float32)] * count)


@pytest.mark.devices("sm_80", "gpu")
def test_a_kernel_may_have_140_matrices(device):
    assert sum_of_matrices(140, device) == 140


def test_parameters_beyond_an_old_drivers_limit_are_refused_at_their_line():
    device = emulated_gpu("sm_80")
    device.target = discovery.target_for(80, 99 << 10, 12000)
    with pytest.raises(TileBasicError, match=r"(?s)1:1.*may pass 4,352.*update the driver"):
        sum_of_matrices(140, device)


@pytest.mark.parametrize(
    ("bindings", "driver", "is_wrong"),
    [("13.0.3", 12080, True), ("12.9.1", 12000, False), ("12.9.1", 13000, False)],
)
def test_doctor_names_bindings_newer_than_the_driver(monkeypatch, bindings, driver, is_wrong):
    monkeypatch.setattr(discovery.ctypes, "CDLL", lambda name: FakeLibrary(version=driver))
    monkeypatch.setattr("importlib.metadata.version", lambda name: bindings)
    assert bool(discovery.driver_mismatch()) == is_wrong
    if is_wrong:
        with pytest.raises(TileBasicError, match=r"13\.0\.3 .* for 12\.8: .*'cuda-bindings<13'"):
            doctor._try_gpus()
