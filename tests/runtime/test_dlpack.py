"""What `dlpack.h` allows a producer, which the libraries at hand do not all use."""

import ctypes

import numpy as np
import pytest

import tilebasic as tb
from tests.runtime.separate import Separate
from tests.test_api import SOURCE
from tilebasic.runtime import dlpack

# Where a DLManagedTensorVersioned has them, on a 64-bit machine.
FIELDS = {
    "major": (ctypes.c_uint32, 0),
    "flags": (ctypes.c_uint64, 24),
    "lanes": (ctypes.c_uint16, 54),
    "strides": (ctypes.c_uint64, 64),
    "byte_offset": (ctypes.c_uint64, 72),
}


class Producer:
    """NumPy's capsule, with some fields overwritten."""

    def __init__(self, array, device=(1, 0), **fields):
        self.array, self.device, self.fields, self.streams = array, device, fields, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        capsule = self.array.__dlpack__(max_version=max_version)
        start = dlpack._capsule_pointer(capsule, b"dltensor_versioned")
        for name, value in self.fields.items():
            kind, offset = FIELDS[name]
            kind.from_address(start + offset).value = value
        return capsule


@pytest.fixture(scope="module")
def copy():
    return tb.compile(SOURCE, "reference").Copy


def test_an_offset_in_bytes_and_no_strides(copy):
    first_rows = np.arange(6.0).reshape(3, 2)[:2]
    assert copy(Producer(first_rows, byte_offset=8, strides=0)).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("flags", [1, 2], ids=["read-only", "a copy"])
def test_only_the_producers_own_writable_memory_is_written(copy, flags):
    memory = np.zeros(2)
    with pytest.raises(tb.TileBasicError, match="read-only"):
        copy(np.ones(2), Producer(memory, flags=flags))
    assert not memory.any()
    copy(np.ones(2), Producer(memory))
    assert memory.all()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"major": 2}, "version"), ({"lanes": 2}, "no type"), ({"byte_offset": 1}, "not aligned")],
)
def test_what_cannot_be_read_is_refused(copy, fields, cause):
    with pytest.raises(tb.TileBasicError, match=cause):
        copy(Producer(np.ones(4)[:2], **fields))


def test_a_producer_on_a_gpu_hears_of_the_default_stream_and_is_waited_for(monkeypatch):
    device, waits = Separate(), []
    monkeypatch.setattr(device, "synchronize", lambda: waits.append(True))
    x = Producer(np.ones(2), device=(2, 0))
    tb.compile(SOURCE, device).Copy(x)
    assert x.streams == [1] and waits  # 1 is the legacy default stream, and 0 is not allowed


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
def test_a_reversed_axis_as_cupy_gives_it(copy, dtype):
    x = np.arange(6, dtype=dtype).reshape(2, 3)[:, ::-1]
    strides = np.array([step % 2**64 // x.itemsize for step in x.strides], np.int64)
    assert copy(Producer(x, strides=strides.ctypes.data)).tolist() == [[2, 1, 0], [5, 4, 3]]


@pytest.mark.parametrize("stride", [2**59, -(2**59)])
def test_strides_that_leave_all_memory_are_refused(copy, stride):
    strides = np.int64([stride])
    with pytest.raises(tb.TileBasicError, match="no memory holds"):
        copy(Producer(np.ones(4), strides=strides.ctypes.data))
