"""PRINT, run-time errors and Ctrl-C."""

import signal
import threading

import numpy as np
import pytest

import tilebasic as tb
from tests.kernels.helpers import assert_equal, integers, kernel, one_emulator

pytestmark = one_emulator


def test_print_comes_in_block_order(device, capsys):
    source = """
    KERNEL Talk(X(N))
      GRID N
      PRINT "block "; BID; ":", X[BID] / 3, X[BID] > 1
      FOR i = 1 TO BID
        PRINT i; "é%d";
      NEXT
      IF BID > 0 THEN PRINT
    END KERNEL
    """
    kernel(source, device)(np.float32([1, 126, np.inf]))
    assert capsys.readouterr().out.splitlines() == [
        "block 0:      0.3333333     FALSE",
        "block 1:      42            TRUE",
        "1é%d",
        "block 2:      INF           TRUE",
        "1é%d2é%d",
    ]


def test_print_of_tiles_and_of_every_size_of_type(device, capsys):
    source = """
    KERNEL Talk(X(2, 3))
      GRID 1
      t = X[_, _]
      PRINT TRANSPOSE(t)
      PRINT I8(t[1, _]) : PRINT t[0, _] > 1 : PRINT F16(t[0, _] / 4)
      PRINT F64(t[0, 0]) / 3; " "; U64(t[0, 0]) SHL 63; " "; BF16(t[1, 1])
    END KERNEL
    """
    kernel(source, device)(np.float32([[1, 2, 3], [-4, 50, 6]]))
    assert capsys.readouterr().out.splitlines() == [
        "1  -4",
        "2  50",
        "3   6",
        "-4  50  6",
        "FALSE  TRUE  TRUE",
        "0.25  0.5  0.75",
        "0.333333333333333 9223372036854775808 50",
    ]


@pytest.mark.devices("reference", "cpu", "gpu")
def test_print_is_cut_at_a_megabyte(device, capsys):
    source = f"""
    KERNEL Chatter()
      GRID 3000
      PRINT BID; "{"x" * 500}"
    END KERNEL
    """
    kernel(source, device)()
    *lines, notice = capsys.readouterr().out.splitlines()
    assert lines == [f"{block}{'x' * 500}" for block in range(len(lines))]
    assert 2**20 - 505 < sum(len(line) + 1 for line in lines) <= 2**20
    assert "1 MB" in notice


FAULTS = r"""KERNEL Faults(A(N), Ids(8), fault, OUT B(N))
  TILE A(8), B(8)
  t = A(BID) : bad = BID = 2
  IF fault = 1 THEN t += A[BID + 18]
  IF fault = 2 THEN t += A(BID + 1)
  IF fault = 3 THEN t += A[Ids[_] - bad]
  IF fault = 4 THEN t += A[BID * 8 TO BID * 8 + 7]
  IF fault = 5 THEN B[I64(bad) * 2 ^ 40] = 1
  IF fault = 6 THEN ASSERT NOT bad, "too far"
  IF fault = 7 THEN t += I32(7 \ (BID - 2))
  IF fault = 8 THEN t += t[BID + 6]
  IF fault = 9 THEN ATOMIC_ADD(B[Ids[_] - bad * 9], 0)
  B(BID) = t - MAX(t)
END KERNEL
"""


def test_errors_name_their_line_and_block_and_leave_the_device_usable(device):
    faults, a, ids = kernel(FAULTS, device), integers(20, low=1), np.arange(8)
    causes = {6: "too far", 7: "by zero"}
    for fault in range(1, 10):
        with pytest.raises(tb.TileBasicError) as caught:
            faults(a, ids, fault)
        assert caught.value.span.line == fault + 3
        assert causes.get(fault, "Subscript out of range") in caught.value.message
        assert "block 2 " in caught.value.message
    expected = np.concatenate([part - part.max() for part in np.split(a, [8, 16])])
    assert_equal(faults(a, ids, 0), expected)


def test_an_error_shows_the_index_and_ends_a_loop(device):
    source = """
    KERNEL Seek(A(M, N), OUT Found(M) AS I64)
      GRID 1, 2
      i = 0
      WHILE A[BID(1), i] <> 7
        i += 1
      WEND
      Found[BID] = i
    END KERNEL
    """
    a = np.zeros((2, 13), np.int32)
    a[0, 4] = 7
    with pytest.raises(tb.TileBasicError, match=r"Subscript out of range.*13.*block \(0, 1\)"):
        kernel(source, device)(a)


@pytest.mark.devices("reference", "cpu", "sm_80", "sm_90a", "gpu")
def test_an_error_in_a_pipelined_loop_does_not_hang(device):
    source = """
    KERNEL Overrun(A(M, K), B(K, N), trips, OUT C(M, N) AS F32)
      TILE A(64, 32), B(32, 64), C(64, 64)
      acc = 0
      FOR s = 0 TO trips - 1
        acc = MMA(A(BID(0), s), B(s, BID(1)), acc)
      NEXT
      C(BID(0), BID(1)) = acc
    END KERNEL
    """
    overrun, a = kernel(source, device), np.ones((64, 64), np.float16)
    with pytest.raises(tb.TileBasicError, match="Subscript out of range"):
        overrun(a, a, 6)
    assert_equal(overrun(a, a, 2), np.full((64, 64), 64))


@pytest.mark.devices("reference", "cpu", "gpu")
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_ends_a_stuck_kernel(device):
    source = """
    KERNEL Spin(X(1), OUT Y(1))
      GRID 1
      WHILE X[0] = 0
      WEND
      Y[0] = X[0]
    END KERNEL
    """
    spin = kernel(source, device)
    assert_equal(spin(np.int32([1])), [1])
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        spin(np.int32([0]))
    assert_equal(spin(np.int32([2])), [2])
