"""Wrong PTX must not pass."""

import numpy as np
import pytest

from tests.emulator import Fault, emulated_gpu
from tests.emulator.handwritten import at_thread, run
from tests.emulator.test_matrices import registers
from tilebasic.devices.cuda.program import TensorMap
from tilebasic.semantics.dtypes import F32

OWN = "mad.lo.s32 %r1, %t, 4, %s;"
OTHER = "xor.b32 %r2, %t, 32; mad.lo.s32 %r2, %r2, 4, %s;"
COPY = f"{OWN} setp.ne.b32 %p7, 0, 0; cp.async.ca.shared.global [%r1], [%a0], 4, %p7;"
COPY += "cp.async.commit_group;"
MBARRIER = "setp.eq.b32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s+2048], 1; bar.sync 0;"
AWAIT = "again: mbarrier.try_wait.parity.shared.b64 %p1, [%s+2048], 0; @!%p1 bra again;"
TMA = f"""{MBARRIER} @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+2048], 128;
    @%p0 cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes
        [%s], [%m0, {{0}}], [%s+2048];"""
BULK_STORE = """setp.eq.b32 %p0, %t, 0;
    @%p0 cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%m0, {0}], [%s];
    cp.async.bulk.commit_group;"""
FILL = "mad.lo.s32 %r9, %t, 16, %s; st.shared.v4.b32 [%r9], {0, 0, 0, 0};"
WGMMA = f"""wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
    {registers(0, 4)}, 0x40, 0x40, 0, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;"""
FENCE = "fence.proxy.async; bar.sync 0;"
STORE = f"{at_thread('%d0', '%a0', 4)} st.global.b32 [%d0], %r0;"


def run_emulated(body, box=32):
    gpu, maps = emulated_gpu(budget=50_000), (TensorMap(0, F32, 0, (128,), (), (box,), 0),)
    return run(gpu, body, np.zeros(128, np.float32), threads=128, tensor_maps=maps)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("frobnicate.b32 %r0, %t;", "unknown instruction frobnicate"),
        ("add.sideways.s32 %r0, %t, 1;", "unknown modifier .sideways"),
        ("add.s64 %d0, %t, 1;", "32 bits is used as"),
        ("ld.global.b32 %r0, [%a0+512];", "outside the 512 bytes"),
        ("ld.global.v2.b32 {%r0, %r1}, [%a0+4];", "misaligned"),
        ("st.shared.b32 [%s+4096], %t;", "outside the 4096 bytes of shared"),
        ("st.shared.b32 [%s+-4], %t;", "outside the 4096 bytes of shared"),
        (f"ld.global.b32 %r0, [%a0]; {STORE}", "race: .* global byte 0"),
        ("st.shared.b32 [%s], %t;", "race: writes"),
        (f"{OWN} {OTHER} st.shared.b32 [%r1], %t; ld.shared.b32 %r0, [%r2];", "race"),
        (f"{OWN} {OTHER} ld.shared.b32 %r0, [%r2]; st.shared.b32 [%r1], %t;", "race"),
        (f"{COPY} cp.async.wait_group 1; ld.shared.b32 %r0, [%r1];", "written by a cp.async"),
        (f"{COPY} {OTHER} cp.async.wait_group 0; ld.shared.b32 %r0, [%r2];", "race"),
        (f"{TMA} bar.sync 0; ld.shared.b32 %r0, [%s];", "still in flight"),
        (TMA, "ends with a copy into it in flight"),
        (TMA.replace("128;", "256;") + AWAIT, r"deadlock\n  warp 0 .* line \d+.* 128 bytes"),
        (TMA.replace("{0}", "{1}"), "multiple of 16 bytes"),
        (TMA.replace("bar.sync 0;", AWAIT), "mbarrier.init|no mbarrier was initialised"),
        (f"{FILL} bar.sync 0; {BULK_STORE}", "no fence.proxy.async"),
        (f"{FILL} {FENCE} {BULK_STORE}", "may still read shared memory"),
        (f"{FILL} bar.sync 0; {WGMMA}", "no fence.proxy.async"),
        (f"{FILL} {FENCE} {WGMMA} bar.sync 0; {FILL}", "read by a wgmma"),
        ("setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 1, 64;", "deadlock"),
        ("setp.lt.u32 %p0, %t, 5; @%p0 bar.sync 0;", "only some lanes"),
        ("again: bra again;", "still running after"),
    ],
)
def test_fault(body, message):
    with pytest.raises(Fault, match=message):
        run_emulated(body)


@pytest.mark.parametrize("box", [3, 512])
def test_a_tensor_map_that_the_driver_would_refuse(box):
    with pytest.raises(Fault, match="a tensor map needs box"):
        run_emulated("", box)


@pytest.mark.parametrize(
    "body",
    ["", "ld.shared.b32 %r0, [%s];", f"{FILL} {FENCE} {WGMMA} add.f32 %r0, %r0, 0f00000000;"],
    ids=["register", "shared memory", "accumulator before its wait"],
)
def test_what_was_not_written_is_nan(body):
    assert np.isnan(run_emulated(body + "wgmma.wait_group.sync.aligned 0;" + STORE)).all()


def test_an_accumulator_may_be_moved_before_its_wait():
    body = f"{FILL} {FENCE} {WGMMA} mov.b32 %r0, %r1; wgmma.wait_group.sync.aligned 0; {STORE}"
    assert not run_emulated(body).any()
