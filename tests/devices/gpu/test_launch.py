"""The launcher and the driver under it, with PTX written by hand."""

import ctypes
import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.emulator import emulated_gpu
from tests.emulator.handwritten import download, outline, ptx_of, real_gpu, run, upload
from tilebasic.devices.cuda.program import Program, Status, TensorMap
from tilebasic.devices.gpu.device import decode_program, encode_program
from tilebasic.errors import TileBasicError
from tilebasic.ir import ops
from tilebasic.ir.builder import block_of
from tilebasic.semantics.dtypes import BF16, BOOL, F16, F32, F64, I8, I32, I64, U64

FIRST_THREAD = "setp.ne.b32 %p0, %t, 0; @%p0 ret;"
ADD = f"{FIRST_THREAD} red.global.add.u64 [%a0], %x1;"
GRID = "mov.u32 %r0, %nctaid.x; mov.u32 %r1, %cluster_nctarank; st.global.v2.b32 [%a0], {%r0, %r1};"
FAIL = f"""{FIRST_THREAD} mov.b64 %d1, 1; mov.b64 %d2, 2;
    st.global.b64 [%status+{Status.failed.offset}], %d1;
    st.global.b64 [%status+{Status.launch.offset}], %launch;
    st.global.b64 [%status+{Status.block.offset}], %d2;
    st.global.b64 [%status+{Status.values.offset}], %x1;
    fence.sc.sys; ld.global.b64 %d0, [%status]; st.volatile.global.b32 [%d0], 1;"""
PRINT = f"""{FIRST_THREAD} atom.global.add.u64 %d0, [%status+{Status.printed.offset}], 24;
    ld.global.b64 %d1, [%status+{Status.prints.offset}]; add.s64 %d0, %d0, %d1;
    cvt.u64.u32 %d1, %block; add.s64 %d2, %d1, %x1;
    st.global.b64 [%d0], %d1; st.global.b64 [%d0+8], 0; st.global.b64 [%d0+16], %d2;"""
# It gives up by itself after five seconds, so that a broken launcher cannot hang a GPU.
SPIN = f"""mov.u64 %d0, %globaltimer; add.s64 %d0, %d0, 5000000000;
    again: mov.u64 %d1, %globaltimer; setp.gt.u64 %p0, %d1, %d0; @%p0 ret;
    ld.volatile.global.b32 %r0, [%status+{Status.stop.offset}];
    setp.eq.b32 %p0, %r0, 0; @%p0 bra again;"""


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    return emulated_gpu() if request.param == "emulated" else real_gpu()


def load(gpu, body, types=(I64, I64), fill=lambda b, scalars: None, maps=()):
    ptx = ptx_of(body, 1, len(types), len(maps), gpu.target.arch)
    return gpu.load(outline(1, types, fill), Program(ptx, 32, 4096, maps))


def with_check(b, scalars):
    b.emit(ops.Check(b.constant(False, BOOL), ("bad ", scalars[1])))


def with_print(b, scalars):
    b.emit(ops.Print((scalars[1], ops.Spacing.NEWLINE)))


def with_while(b, scalars):
    b.emit(ops.While(b.constant(True, BOOL), (), block_of()))


def counter(gpu):
    return upload(gpu, np.zeros(1, np.int64))


@pytest.mark.parametrize(
    ("dtype", "numbers"),
    [
        (I8, [-3]),
        (U64, [2**64 - 1]),
        (BOOL, [True, False]),
        (F64, [0.1, 0.0, -0.0]),
        (F32, [0.1, 0.0, -0.0, -np.inf, 3]),
        (F16, [1.5]),
        (BF16, [-2.5]),
    ],
)
def test_scalars_arrive_in_the_low_bytes(gpu, dtype, numbers):
    copy, cell = load(gpu, "st.global.b64 [%a0], %x1;", (I64, dtype)), counter(gpu)
    for number in numbers:
        copy.launch([cell], [1, number])
        assert (
            download(gpu, cell).tobytes()[: dtype.size] == np.array(number, dtype.numpy).tobytes()
        )


def test_pointers_and_grids_may_change_on_every_launch(gpu):
    add, cells = load(gpu, ADD), [counter(gpu) for _ in range(4)]
    for blocks, cell in enumerate(cells):
        add.launch([cell], [blocks, 10])
    assert [download(gpu, cell)[0] for cell in cells] == [0, 10, 20, 30]


@pytest.mark.parametrize(("blocks", "cluster"), [(2, 1), (3, 1), (2**40, 2), (2**40 + 1, 1)])
def test_a_persistent_grid_is_what_runs_at_once(gpu, blocks, cluster):
    if not gpu.target.has_wgmma:
        pytest.skip("needs clusters")
    options = {"persistent": True, "cluster_axis": 0, "shared": 200_000, "blocks": blocks}
    launched, size = run(gpu, GRID, np.zeros(2, np.int32), **options).tolist()
    assert size == cluster
    assert min(blocks, gpu.processors * 0.9) <= launched <= min(blocks, gpu.processors)


@pytest.mark.parametrize(("blocks", "launched"), [(5, 5), (9, 8), (41, 11)])
def test_small_blocks_share_cuda_blocks_if_there_are_many(gpu, blocks, launched, monkeypatch):
    monkeypatch.setattr("tilebasic.devices.cuda.launch._SEVERAL_WAVES", 8)
    assert run(gpu, GRID, np.zeros(2, np.int32), repeats=4, blocks=blocks)[0] == launched


def test_tensor_maps_follow_their_scalars_and_pointers(gpu):
    if not gpu.target.has_wgmma:
        pytest.skip("needs TMA")
    body = f"""{FIRST_THREAD} mbarrier.init.shared.b64 [%s+128], 1; fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, [%s+128], 16;
        cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes
            [%s], [%m0, {{0}}], [%s+128];
        wait: mbarrier.try_wait.parity.shared.b64 %p1, [%s+128], 0; @!%p1 bra wait;
        ld.shared.v2.b64 {{%d0, %d1}}, [%s]; st.global.v2.b64 [%a0], {{%d0, %d1}};"""
    shift = load(gpu, body, maps=(TensorMap(0, I32, 4, (("scalar", 1),), (), (4,), 0),))
    arrays = [upload(gpu, np.arange(8, dtype=np.int32) * n) for n in (1, 10)]
    for which, extent, expected in [
        (0, 3, [4, 5, 6, 0]),
        (1, 3, [40, 50, 60, 0]),
        (0, -1, [0] * 4),
    ]:
        shift.launch([arrays[which]], [1, extent])
        assert download(gpu, arrays[which])[:4].tolist() == expected


@pytest.mark.parametrize("noticed_by", ["synchronize", "download", "launch"])
def test_a_failed_check_is_raised_once_and_the_device_goes_on(gpu, noticed_by):
    add, cell = load(gpu, ADD), counter(gpu)
    load(gpu, FAIL, fill=with_check).launch([cell], [3, 42])
    gpu.driver.wait(None)
    notice = {
        "synchronize": gpu.synchronize,
        "download": lambda: download(gpu, cell),
        "launch": lambda: add.launch([cell], [1, 100]),
    }
    with pytest.raises(TileBasicError, match=r"bad 42 \(in block 2 of Hand\)"):
        notice[noticed_by]()
    add.launch([cell], [1, 5])
    gpu.synchronize()
    assert download(gpu, cell) == 5


def test_a_launch_prints_in_block_order(gpu, capsys):
    say = load(gpu, PRINT, fill=with_print)
    say.launch([counter(gpu)], [4, 10])
    say.launch([counter(gpu)], [1, 7])
    assert capsys.readouterr().out.split() == ["10", "11", "12", "13", "7"]


def test_threads_share_an_executable(gpu):
    add = load(gpu, ADD)

    def work(step):
        cell = counter(gpu)
        for _ in range(20):
            add.launch([cell], [1, step])
        return download(gpu, cell)[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0, 20, 40, 60]


def test_running_out_of_memory_is_an_error_and_no_more(gpu):
    with pytest.raises(TileBasicError, match="no room for 1,099,511,627,776 more bytes"):
        gpu.memory.allocate(1 << 40)
    assert download(gpu, counter(gpu)) == 0


def test_dropped_kernels_and_arrays_are_given_back():
    gpu = emulated_gpu()
    allocations, modules = len(gpu.driver.memory.starts), []
    for _ in range(100):
        add = load(gpu, ADD)
        add.launch([counter(gpu)], [1, 1])
        modules.append(add._module)
    assert sum(module.code is not None for module in modules) < 40
    assert len(gpu.driver.memory.starts) <= allocations + 1


def test_a_kernel_that_a_graph_has_captured_stays_loaded(monkeypatch):
    gpu, modules = emulated_gpu(), []
    monkeypatch.setattr("tests.emulator.driver.capturing", {7})
    for stream in (0, 6, 7):
        add = load(gpu, ADD)
        add.launch([counter(gpu)], [1, 1], stream)
        modules.append(add._module)
    del add
    gc.collect()
    gpu.synchronize()
    assert [module.code is not None for module in modules] == [False, False, True]


def test_ctrl_c_sets_the_stop_flag_and_then_clears_it(monkeypatch):
    gpu, seen = emulated_gpu(), []
    status = Status.from_address(gpu._monitor.mailbox().status)

    def wait(stream):
        seen.append(status.stop)
        if len(seen) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(gpu.driver, "wait", wait)
    with pytest.raises(KeyboardInterrupt):
        gpu.synchronize()
    assert seen == [0, 1, 0]


def test_ctrl_c_in_a_kernel_that_runs_on_says_so_and_leaves_no_flag_behind(monkeypatch, capsys):
    gpu, pauses = emulated_gpu(), [0, 0.3]
    status, add, cell = (
        Status.from_address(gpu._monitor.mailbox().status),
        load(gpu, ADD),
        counter(gpu),
    )

    def wait(stream):
        if pauses:
            time.sleep(pauses.pop(0))
            raise KeyboardInterrupt

    monkeypatch.setattr(gpu.driver, "wait", wait)
    monkeypatch.setattr("tilebasic.devices.cuda.status._PATIENCE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        gpu.synchronize()
    assert status.stop and "Press it again" in capsys.readouterr().err
    add.launch([cell], [1, 5])
    assert not status.stop  # or the next WHILE would end early, with a wrong result
    assert download(gpu, cell) == 5


def test_a_launch_goes_to_the_stream_that_it_is_given(monkeypatch):
    gpu, streams = emulated_gpu(), []
    add = load(gpu, ADD)
    monkeypatch.setattr(add._module, "start", lambda *given: streams.append(given[-1]))
    for stream in (0, 77):
        add.launch([counter(gpu)], [1, 5], stream)
    assert streams == [0, 77]


def test_a_graph_is_refused_a_kernel_that_prints(monkeypatch):
    gpu = emulated_gpu()
    monkeypatch.setattr("tests.emulator.driver.capturing", {77})
    with pytest.raises(TileBasicError, match="has a PRINT, so a CUDA graph cannot"):
        load(gpu, PRINT, fill=with_print).launch([counter(gpu)], [1, 5], 77)


def test_a_program_survives_the_disk_cache():
    extents = (("add", ("scalar", 1), 2), 5)
    maps = (TensorMap(1, BF16, 0, extents, (("scalar", 0),), (64, 8), 128),)
    program = Program("text", 384, 1000, maps, persistent=True, cluster_axis=1)
    assert decode_program(encode_program(program)) == program


# ---------------------------------------------------------------- what only a real GPU shows


@pytest.mark.gpu
@pytest.mark.parametrize("on_side_stream", [False, True])
def test_ctrl_c_ends_a_stuck_kernel(on_side_stream):
    gpu = real_gpu()
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream().cuda_stream if on_side_stream else 0
    add, spin, cell = load(gpu, ADD), load(gpu, SPIN, fill=with_while), counter(gpu)
    spin.launch([cell], [64 * gpu.processors, 0], stream)
    began = time.monotonic()
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        gpu.synchronize()
    assert time.monotonic() - began < 4
    add.launch([cell], [1, 5])
    assert download(gpu, cell) == 5


@pytest.mark.gpu
def test_a_graph_replays_a_captured_launch():
    gpu = real_gpu()
    torch = pytest.importorskip("torch")
    add, cell, graph = load(gpu, ADD), counter(gpu), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        add.launch([cell], [2, 5], torch.cuda.current_stream().cuda_stream)
    add.launch([cell], [1, 100])
    del add
    gc.collect()
    gpu.synchronize()  # which unloads the kernels that nothing needs
    for _ in range(3):
        graph.replay()
    gpu.synchronize()
    assert download(gpu, cell) == 130


@pytest.mark.gpu
def test_pinned_memory_may_be_changed_straight_after_an_upload():
    gpu = real_gpu()
    torch = pytest.importorskip("torch")
    cell, source = counter(gpu), torch.ones(1, dtype=torch.int64).pin_memory()
    torch.cuda._sleep(10**8)
    gpu.memory.upload(cell.pointer, source.data_ptr(), 8)
    ctypes.memset(source.data_ptr(), 0, 8)
    assert download(gpu, cell) == 1


@pytest.mark.gpu
def test_bad_ptx_is_an_error_with_the_assemblers_words():
    with pytest.raises(TileBasicError, match="frobnicate"):
        load(real_gpu(), "frobnicate %r0;")


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused():
    gpu = real_gpu()
    add, cell = load(gpu, ADD), counter(gpu)
    add.launch([cell], [1, 1])
    if (child := os.fork()) == 0:
        try:
            add.launch([cell], [1, 1])
        except TileBasicError as error:
            del cell
            gc.collect()
            os._exit(0 if "spawn" in error.message else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert download(gpu, cell) == 1
