"""Each of the GPU's passes, by the IR that it prints."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.devices.gpu.scheduling import Passes
from tilebasic.devices.gpu import ops as gpu
from tilebasic.devices.gpu.addressing import contiguity
from tilebasic.devices.gpu.passes.block_order import count_repeats
from tilebasic.devices.gpu.verifier import verify_scheduled
from tilebasic.errors import DoesNotFit
from tilebasic.ir import ops
from tilebasic.ir.facts import Facts
from tilebasic.ir.verifier import MalformedIR

PRODUCT = """KERNEL Product(A(M, K), B(K, N), Rows(M), Gain(K), OUT C(M, N))
  TILE A(128, 64), B(64, 128), Rows(128), Gain(64), C(128, 128)
  acc = 0
  FOR s = 0 TO TILES(A, 1) - 1
    acc = MMA({left}, {right}, acc)
  NEXT
  {end}
END KERNEL"""
GATHERED = "A[Rows(BID(0)), s * 64 TO s * 64 + 63]"
STREAM = """KERNEL Stream(X(M, N), OUT Y(M, N))
  TILE X(1024), Y(1024)
  GRID M
  total = 0 : at = 0
  {body}
END KERNEL"""


def product(
    left="A(BID(0), s)", right="B(s, BID(1))", end="C(BID(0), BID(1)) = acc", dtype="f2", **options
):
    square, source = np.empty((512, 512), dtype), PRODUCT.format(left=left, right=right, end=end)
    given = square, square, np.empty(512, np.int32), square[0], square.copy()
    return Passes(options.pop("edit", str)(source), *given, **options)


def stream(*lines):
    x = np.empty((8, 4096), np.float32)
    return Passes(STREAM.format(body="\n  ".join(lines)), x, x.copy())


def only(text, *names):
    """The printed ops of some kinds, in order, each as its name."""
    return " ".join(
        re.findall(rf"^ +(?:%.* = )?({'|'.join(names)})\b", text[text.index("  body(") :], re.M)
    )


def roles(text):
    consumers, _, producer = text.partition("  producer(")
    return consumers, "  body(" + producer


@pytest.fixture(scope="module")
def plain():
    return product()


def test_a_product_on_hopper_pass_by_pass(plain):
    assert (
        only(plain["place_multiplies"], "load", "fetch", "mma", "multiply")
        == "fetch fetch multiply"
    )
    assert plain["choose_engines"].count(" False tma") == 2
    assert "banded=(0, 1) cluster_axis=0" in plain["order_blocks"]
    consumers, producer = roles(plain["specialise_warps"])
    assert only(consumers, "fetch", "receive", "multiply") == "receive receive multiply"
    assert only(producer, "nextslot", "bulkload", "multiply") == "nextslot bulkload bulkload"
    assert "]#r" not in plain["specialise_warps"]
    assert re.search(r"acc: F32\[128x128\]#r\d = multiply", plain["assign_layouts"])
    assert only(plain["store_by_tma"], "store", "bulkstore") == "bulkstore"
    assert "ring0 6x32768 at 0 by tma multicast" in plain["assign_stages"]
    waits = only(
        roles(plain["place_waits"])[0], "overlappedfor", "nextslot", "multiply", "await", "release"
    )
    assert waits == "overlappedfor nextslot multiply await release release"
    assert "shared_bytes=229520" in plain["allocate_shared_memory"]
    assert "persistent=True" in plain["choose_persistence"]


def test_without_tma_the_loop_is_marked_and_then_expanded():
    passes = product(GATHERED, arch="sm_80")
    assert re.findall(r"shared.* = ahead %\S+ (\d)", passes["assign_stages"]) == ["3", "3"]
    kinds = "ahead", "fetch", "allocate", "for", "copy", "awaitcopies", "barrier", "multiply"
    first, steady = "allocate for copy copy", "for awaitcopies barrier copy copy multiply"
    assert only(passes["expand_loops"], *kinds) == f"{first} {steady}"
    assert only(passes["interleave_copies"], "commitcopies", "multiply").endswith(
        "multiply commitcopies"
    )
    assert only(passes["place_waits"], "free") == "free"


@pytest.mark.parametrize("arch", ["sm_100", "sm_120", "sm_120a"])
def test_tma_does_not_need_wgmma(arch):
    text = product(arch=arch).last
    assert " mma.sync " in text and only(roles(text)[1], "bulkload") == "bulkload bulkload"


def test_the_producer_gathers_rows():
    passes = product(GATHERED)
    consumers, producer = roles(passes.last)
    assert only(producer, "load", "copy", "fillslot", "bulkload").endswith(
        "load copy fillslot bulkload"
    )
    assert not only(consumers, "load", "gather", "copy", "barrier")
    assert "5: A is not loaded by TMA, since its rows are gathered" in passes.notes


def test_a_mask_on_a_gather_moves_to_its_indices():
    passes = product(f"WHERE(COLUMN(Rows(BID(0))) > 5, {GATHERED}, 0)")
    assert re.search(r"F16\[128x64\] = map select", passes["round_extents"])
    assert only(passes["place_multiplies"], "gather", "fetch") == "fetch fetch"


def test_a_scaled_right_operand_is_fetched_and_taken_on_the_left():
    passes = product(right="F16(B(s, BID(1)) * COLUMN(Gain(s)))")
    assert re.search(r"= multiply .* wgmma .* True$", passes["place_multiplies"], re.M)
    assert only(passes["place_multiplies"], "load", "toshared") == "load load"
    assert only(passes["fetch_loads"], "load", "loadshared") == "loadshared loadshared"


def test_two_computed_operands_share_one_barrier_and_one_for_reuse():
    passes = product("F16(-A(BID(0), s))", "F16(-B(s, BID(1)))")
    kinds = "storeshared", "barrier", "multiply", "await", "free"
    assert only(passes["place_buffers"], *kinds) == "storeshared barrier multiply"
    assert only(passes.last, *kinds) == "storeshared barrier multiply await free barrier"


def test_tma_rounds_tf32():
    passes = product("TF32(A(BID(0), s))", "TF32(TRANSPOSE(B[0 TO 127, 0 TO 63]))", dtype="f4")
    assert only(passes["find_tf32"], "roundtotf32") == "roundtotf32 roundtotf32"
    assert passes.last.count("TFLOAT32") == 2 and not only(passes.last, "roundtotf32", "loadshared")


def test_tma_adds_a_tile_atomically():
    passes = product(end="ATOMIC_ADD(C(BID(0), BID(1)), acc)")
    assert "C FLOAT16 box" in passes.last and not only(passes["store_by_tma"], "atomic")


def test_a_product_goes_to_tma_in_its_own_layout():
    source = PRODUCT.format(
        left="A(BID(0), s)", right="B(s, BID(1))", end="C(0, BID(1), BID(2)) = acc"
    )
    square = np.empty((512, 512), np.float16)
    given = square, square, np.empty(512, np.int32), square[0], square[None].copy()
    passes = Passes(source.replace("C(M, N)", "C(1, M, N)"), *given)
    assert only(passes["assign_layouts"], "convert", "store") == "convert store"
    assert only(passes["store_by_tma"], "convert", "store", "bulkstore") == "bulkstore"


def test_a_store_that_may_start_before_its_array_is_split():
    passes = product(
        end="PAD C = 0 : top = I64(Rows[BID(0) * 4 + BID(1)]) : C[top TO top + 127, 0 TO 127] = acc"
    )
    assert only(passes["store_by_tma"], "if", "bulkstore", "store") == "if bulkstore store"


def test_a_scatter_of_rows_keeps_its_vectors_under_the_masks_of_absent_lanes():
    end = "PAD C = 0 : C[Rows(BID(0)), BID(1) * 128 TO BID(1) * 128 + 127] = acc"
    kernel = product(end=end).kernel
    scatter = next(op for op in kernel.walk() if isinstance(op, ops.Scatter))
    assert contiguity(scatter, Facts.of(kernel)).vector == 8
    assert kernel.layout(scatter.value).run_in_registers(scatter.value.shape, 1) == 8


def test_a_counting_while_becomes_a_for():
    def edit(source):
        head = source.replace("FOR s = 0 TO TILES(A, 1) - 1", "s = 0\nWHILE s < TILES(A, 1)")
        return head.replace("NEXT", "s += 1\nWEND")

    passes = product(edit=edit)
    assert only(passes["number_reports"], "for", "while") == "while"
    assert only(passes["count_loops"], "for", "while") == "for"
    assert only(roles(passes.last)[1], "bulkload") == "bulkload bulkload"


def test_a_loop_with_an_exit_is_pipelined_and_awaits_its_last_copies():
    passes = product(edit=lambda text: text.replace("NEXT", "IF MAX(acc) > 9 THEN EXIT FOR\nNEXT"))
    assert "5: A is loaded 3 iterations ahead" in passes.notes
    order = only(passes["expand_loops"], "for", "while", "copy", "awaitcopies")
    assert order == "for copy copy while awaitcopies copy copy awaitcopies"


def test_what_no_iteration_changes_is_hoisted():
    passes = product(GATHERED, "B(0, BID(1))")
    kinds = "for", "load", "gather", "if"
    assert only(passes["round_extents"], *kinds) == "for load gather load"
    assert only(passes["hoist_invariants"], *kinds) == "load load if for gather"


def test_a_check_of_indices_is_skipped_by_a_scalar_test():
    passes = product("A[COLUMN(Rows(BID(0))), s * 64 + ARANGE(64)]")
    assert (
        only(passes["guard_masks"], "for", "if", "numberedcheck", "mma").replace("numbered", "")
        == "if check for if check mma"
    )


def test_indices_that_count_up_are_a_box():
    rows, terms = "BID(0) * 128 + ARANGE(128)", "s * 64 + ARANGE(64)"
    right, end = f"B[COLUMN({terms}), {rows}]", f"C[{rows}, COLUMN(ARANGE(128))] = acc"
    passes = product(f"TRANSPOSE(A[{rows}, COLUMN({terms})])", right, f"GRID 4\n{end}")
    assert only(passes["find_boxes"], "gather", "load", "scatter", "store") == "load load store"
    assert "A is loaded by TMA" in passes.notes and "B is loaded by TMA" in passes.notes


def test_mma_sync_lags_a_step_and_finishes_after_the_loop():
    order = only(product(arch="sm_80").last, "for", "multiply", "laggingmultiply", "store")
    assert order == "for for laggingmultiply laggingmultiply store"


def test_two_warpgroups_play_ping_pong_between_products():
    passes = product("F16(EXP(A(BID(0), s) @ B[0 TO 63, 0 TO 63]))")
    order = only(passes["ping_pong"], "pingpongwait", "pingpongsignal", "multiply")
    assert order.replace("pingpong", "") == "wait multiply signal wait multiply signal"


def test_stepped_slices_become_whole_vectors():
    even, odd = "[BID, 0 TO 1023 STEP 2]", "[BID, 1 TO 1023 STEP 2]"
    passes = stream("PAD X = 0, Y = 0", f"Y{even} = X{odd}", f"Y{odd} = X{even}")
    assert only(passes["widen_stepped"], "if", "store") == "if store store store"
    assert "[1x1024] = load X" in passes["widen_stepped"]
    assert not only(passes.last, "convert", "take", "scratchspace")


def test_a_load_in_a_loop_with_a_barrier_is_carried_in_registers():
    passes = stream("FOR j = 0 TO 3", "Y(BID, j) = X(BID, j) / SUM(X(BID, j))", "NEXT")
    assert only(passes["assign_stages"], "for", "load", "ahead") == "for load ahead"
    assert only(passes["expand_loops"], "if", "for", "load", "ahead") == "if load for load"
    assert only(passes.last, "scratchspace", "reduce", "barrier") == "scratchspace reduce barrier"


def test_two_passes_get_cache_hints_and_dependent_accesses_a_barrier():
    loop = "FOR j = 0 TO 3", "total += X(BID, j)", "NEXT"
    passes = stream(*loop, *loop, "Y(BID, 0) = total", "Y[BID, 0] = Y[BID, 1000]")
    assert only(passes["place_barriers"], "store", "barrier", "gather").startswith(
        "store barrier gather"
    )
    assert re.findall(r"hintedload .* (\w+)", passes["choose_evictions"]) == ["last", "first"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("total += Y(BID, j)", "the kernel writes that memory"),
        ("IF j > BID THEN total += X(BID, j)", "it is under an IF"),
        ("total += X(BID, at) : at = I64(MAX(total))", "its address depends on earlier work"),
        ("total += X(BID, j)", "other warps run while this one waits: HINT STAGES = 2"),
    ],
)
def test_a_load_that_is_not_early_has_a_note_on_its_line(line, reason):
    passes = stream("FOR j = 0 TO 3", line, "NEXT", "Y(BID, 0) = total")
    assert re.search(rf"^6: \w is not loaded ahead, since {reason}", passes.notes, re.M)


def test_a_copy_that_cannot_be_asynchronous_has_a_note():
    passes = product(edit=lambda source: source.replace("A(128, 64)", "A(128, 64) PAD 1"))
    assert "5: A may stall the threads that copy it" in passes.notes


def test_a_product_that_meets_another_starts_with_it():
    first, second = (f"A(BID(0), s) @ B[{at} TO {at + 63}, 0 TO 63]" for at in (0, 64))
    passes = product(f"F16(EXP({first}) * ({second}))")
    kinds = "multiply", "shiftedexp", "map exp"
    assert only(passes["lag_multiplies"], *kinds).startswith("multiply map exp multiply")
    assert only(passes["advance_multiplies"], *kinds).startswith("multiply multiply map exp")


@pytest.mark.parametrize(
    ("left", "stays"),
    [("F16(-A(BID(0), s))", True), ("F16(-A(BID(0), 0))", False), ("F16(ONES(128, 64))", False)],
)
def test_wgmma_takes_from_registers_only_what_each_iteration_makes(left, stays):
    assert only(product(left)["place_multiplies"], "toshared") == ("" if stays else "toshared")


def test_several_warps_start_tma_for_small_tiles(plain):
    shallow = product(edit=lambda source: source.replace("64", "32"))
    assert "issuing_warps=1" in plain.last and "issuing_warps=4" in shallow.last


def test_tiles_that_do_not_fit_are_refused_by_the_allocator():
    with pytest.raises(DoesNotFit, match=r"128 x 256 F16, 256 x 128 F16\) need 131,072 bytes"):
        product(edit=lambda source: source.replace("64", "256"), arch="sm_86")


def _without_awaits(kernel):
    for block in kernel.body.all_blocks():
        first = next((op for op in block.ops if isinstance(op, gpu.Await) and op.values), None)
        block.ops = [op for op in block.ops if op is not first]
    kernel.body.ops.append(gpu.Await((), 0))


def _without_releases(kernel):
    for block in kernel.body.all_blocks():
        block.ops = [op for op in block.ops if not isinstance(op, gpu.Release)]


def _overlapping(kernel):
    next(op for op in kernel.walk() if isinstance(op, gpu.Allocate)).offset = 0


def _in_another_layout(kernel):
    product = next(op for op in kernel.walk() if isinstance(op, gpu.Multiply))
    product.layout = replace(product.layout, threads=product.layout.threads[::-1])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (_without_awaits, "has not been awaited"),
        (_without_releases, "is handed on"),
        (_overlapping, "not in free shared memory"),
        (_in_another_layout, "mixes layouts"),
    ],
)
def test_the_verifier_can_fail(spoil, words):
    kernel = product("F16(A(BID(0), s) @ B[0 TO 63, 0 TO 63])", "F16(-B(s, BID(1)))").kernel
    spoil(kernel)
    with pytest.raises(MalformedIR, match=words):
        verify_scheduled(kernel)


_SCALE = """KERNEL Scale(X(M, N), OUT Y(M, N))
  TILE X(16, 16), Y(16, 16)
  Y(BID(0), BID(1)) = X(BID(0), BID(1)) * 2
END KERNEL"""


@pytest.mark.parametrize(("orders", "by_columns"), [("CC", False), ("FF", True), ("FC", False)])
def test_blocks_follow_memory(orders, by_columns):
    x, y = (np.empty((64, 64), np.float32, order) for order in orders)
    assert Passes(_SCALE, x, y).kernel.order.column_major == by_columns


@pytest.mark.parametrize(("dtype", "repeats"), [(np.float64, 2), (np.float16, 8)])
def test_a_cuda_block_takes_enough_small_blocks_to_move_8_kb(dtype, repeats):
    assert count_repeats(Passes(_SCALE, *np.empty((2, 64, 64), dtype)).kernel) == repeats


def test_a_tile_is_joined_and_cut_again_in_one_exchange():
    rows = ", ".join(f"EXP(X({k}, 0))" for k in range(4))
    text = f"""KERNEL Turn(X(4, 512), OUT Y(512))
      TILE X(512) : GRID 1
      t = RESHAPE(TRANSPOSE(RESHAPE(CAT({rows}), 4, 512)), 4, 512)
      Y[_] = t[0] * t[1] + t[2] * t[3]
    END KERNEL"""
    passes = Passes(text, np.empty((4, 512), np.float32), np.empty(512, np.float32))
    assert passes.last.count(" convert ") == 1
