"""The host's side of `Status` and `Signals`: failed checks, PRINT and Ctrl-C.

Each host thread has a `Mailbox` with a `Status` of its own, and its launches report there. So a
failure is raised in the thread that launched, and stops no other thread's kernels.
"""

import ctypes
import itertools
import os
import sys
import threading
from collections.abc import Sequence
from weakref import WeakSet

from tilebasic.devices import reports
from tilebasic.devices.cuda.driver import Driver
from tilebasic.devices.cuda.program import PRINT_BYTES, Signals, Status
from tilebasic.devices.tape import Tape, python_function
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Kernel
from tilebasic.ir.symbols import Integer, Symbol, compute

# A launch's number holds a count, its kernel's number, and its grid's extents after the first.
_COUNT_BITS, _KERNEL_BITS, _GRID_BITS = 8, 16, 39
_BATCH = 32  # mailboxes are made ahead, since a stream that records a graph forbids it
_PATIENCE_SECONDS = 1.0
_STILL_RUNNING = (
    "Waiting for the GPU, where Ctrl-C ends a WHILE but not a FOR or a grid. Press it again to stop"
    " waiting; the GPU then stays busy until its kernel ends or this process does."
)
_ADDRESS = sys.intern("address")


class Mailbox(ctypes.Structure):
    """`Signals` and more, in pinned memory. Tapes use the fields, and only Python the rest."""

    _fields_ = (*Signals._fields_, ("status", ctypes.c_int64), ("launches", ctypes.c_int64))

    thread: threading.Thread | None = None
    is_in_graph = False  # a CUDA graph may report here at any time, so it never changes hands
    kernels: dict[int, Kernel] | None = None  # kept until its failure is raised

    @property
    def is_unclaimed(self) -> bool:
        """Its thread has ended, or is not Python's own, as autograd's are not."""
        is_foreign = type(self.thread).__name__ == "_DummyThread"
        return is_foreign or not (self.thread and self.thread.is_alive())


class _Own(threading.local):
    mailbox: Mailbox | None = None
    address = 0  # the mailbox's


class Monitor:
    """Owns a device's mailboxes, and does all the waiting for the device."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.lock = threading.RLock()  # held to print, and to hand out or reset a mailbox
        self.may_be_stuck = ctypes.c_int64()  # a kernel that may never end is on the default stream
        self._in_graphs: set[object] = set()  # code, which a CUDA graph does not keep loaded
        self._kernels: dict[int, Kernel] = {}
        self._kernel_numbers = itertools.count()
        self.print_buffer = driver.allocate(PRINT_BYTES, 0)
        self._own = _Own()
        self._taken: list[Mailbox] = []
        self._spare = self._new_mailboxes()
        _MONITORS.add(self)

    # ------------------------------------------------------------ mailboxes

    def mailbox(self) -> Mailbox:
        """This thread's."""
        if self._own.mailbox is None:
            with self.lock:
                self._spare = self._spare or self._reclaimed() or self._new_mailboxes()
                mailbox = self._spare.pop()
                mailbox.thread = threading.current_thread()
                self._taken.append(mailbox)
            self._own.mailbox, self._own.address = mailbox, ctypes.addressof(mailbox)
        return self._own.mailbox

    def _new_mailboxes(self) -> list[Mailbox]:
        pinned = self._driver.allocate_pinned(_BATCH * ctypes.sizeof(Mailbox))
        first = self._driver.allocate(_BATCH * ctypes.sizeof(Status), 0)
        mailboxes = list((Mailbox * _BATCH).from_address(pinned))
        for place, mailbox in enumerate(mailboxes):
            mailbox.status = first + place * ctypes.sizeof(Status)
        self._reset(*mailboxes)
        return mailboxes

    def _reclaimed(self) -> list[Mailbox]:
        """Those of threads that have ended, with no failure left in them."""
        ended = [box for box in self._taken if box.thread and not box.thread.is_alive()]
        if ended:
            self._driver.wait(None)
        free = [box for box in ended if not (box.failed or box.is_in_graph)]
        self._taken = [box for box in self._taken if box not in free]
        return free

    def _reset(self, *mailboxes: Mailbox) -> None:
        """Their statuses lie side by side."""
        statuses = (Status * len(mailboxes))(
            *(Status(signals=ctypes.addressof(box), prints=self.print_buffer) for box in mailboxes)
        )
        size = ctypes.sizeof(statuses)
        self._driver.upload(mailboxes[0].status, ctypes.addressof(statuses), size, 0)
        self._driver.wait(0)
        for mailbox in mailboxes:
            mailbox.failed, mailbox.kernels = 0, None

    # ------------------------------------------------------------ what a tape does

    def enrol(self, kernel: Kernel) -> int:
        """The number by which a failure names the kernel."""
        numbers = (n % (1 << _KERNEL_BITS) for n in self._kernel_numbers)
        number = next(n for n in numbers if n not in self._kernels)
        self._kernels[number] = kernel
        return number

    def forget(self, number: int) -> None:
        """Its launches have ended, but the thread of one that failed may not have looked yet."""
        for mailbox in self._taken:
            if mailbox.failed and mailbox.kernels is None:
                mailbox.kernels = self._kernels.copy()
        del self._kernels[number]

    def record_mailbox(self, tape: Tape) -> Symbol:
        """The address of the mailbox of the thread that plays the tape."""
        held = tape.call(python_function("PyObject_GetAttr"), id(self._own), id(_ADDRESS))
        found = tape.call(python_function("PyLong_AsVoidPtr"), held)
        tape.call(python_function("Py_DecRef"), held)
        new = tape.stop(lambda: ctypes.addressof(self.mailbox()), when=compute("eq", found, 0))
        mailbox: Symbol = found | new
        return mailbox

    def record_number(
        self, tape: Tape, mailbox: Symbol, kernel: int, grid: Sequence[Integer]
    ) -> Symbol:
        """The number of the thread's next launch."""
        counter = mailbox + Mailbox.launches.offset
        count = (tape.load(counter) + 1) & (1 << _COUNT_BITS) - 1
        tape.store(counter, count)
        bits, extents = _GRID_BITS // max(len(grid) - 1, 1), 0
        for extent in reversed(grid[1:]):  # one that is too long for its bits is stored as 0
            extents = extents << bits | compute("select", compute("shr", extent, bits), 0, extent)
        number: Symbol = count | (extents << _KERNEL_BITS | kernel) << _COUNT_BITS
        return number

    def before_launch(self, loaded: object, is_capturing: int) -> None:
        """For a launch that a CUDA graph captures, or that follows a failure."""
        if is_capturing:
            self._in_graphs.add(loaded)
            self.mailbox().is_in_graph = True
        else:
            self.raise_failure()

    # ------------------------------------------------------------ waiting

    def wait(self, stream: int | None) -> None:
        """Wait for a stream, or for all. Ctrl-C ends every WHILE before it is raised."""
        try:
            self._driver.wait(stream)
        except KeyboardInterrupt:
            self._stop()
            raise
        if not stream:
            self.may_be_stuck.value = False

    def _stop(self) -> None:
        # The alarm makes each thread's next launch wait, and clear its flag.
        self.may_be_stuck.value = True
        for mailbox in self._taken:
            mailbox.failed = 1
            self._driver.set_flag(mailbox.status + Status.stop.offset)
        notice = threading.Timer(_PATIENCE_SECONDS, print, [_STILL_RUNNING], {"file": sys.stderr})
        try:
            notice.start()
            self._driver.wait(None)
        finally:
            notice.cancel()
        if self._own.mailbox:
            self._reset(self._own.mailbox)

    def wait_if_stuck(self) -> None:
        """Comes before a call that may block where Ctrl-C cannot reach it."""
        if self.may_be_stuck:
            self.wait(0)

    # ------------------------------------------------------------ failures and PRINT

    def raise_failure(self) -> None:
        """Raise this thread's first failed check, if there has been one, and forget it."""
        if (mailbox := self._own.mailbox) and mailbox.failed:
            self._raise_from(mailbox)

    def raise_unclaimed(self) -> None:
        for mailbox in self._taken:
            if mailbox.failed and mailbox.is_unclaimed:
                self._raise_from(mailbox)

    def _raise_from(self, mailbox: Mailbox) -> None:
        self.wait(None)
        with self.lock:
            status = Status()
            self._driver.download(ctypes.addressof(status), mailbox.status, _STATUS_BYTES, 0)
            failure = self._failure(mailbox, status) if status.failed else None
            self._reset(mailbox)
        if failure:
            raise failure

    def _failure(self, mailbox: Mailbox, status: Status) -> TileBasicError:
        extents, number = divmod(status.launch >> _COUNT_BITS, 1 << _KERNEL_BITS)
        kernel = (mailbox.kernels or {}).get(number) or self._kernels[number]
        bits = _GRID_BITS // max(len(kernel.grid) - 1, 1)
        rest = [(extents >> bits * at) % (1 << bits) for at in range(len(kernel.grid) - 1)]
        # With an extent missing, the block goes by its row-major number, which is its BID.
        block = reports.block_coordinates(status.block, (1 << 64, *(rest if all(rest) else ())))
        check = reports.check_sites(kernel)[status.site]
        values = reports.decode_values(check, status.values)
        return reports.check_failure(kernel, check, values, block)

    def write_prints(self, kernel: Kernel, stream: int) -> None:
        """Wait for the launch just made, and print for it. Hold `lock` from before that launch."""
        self.wait(stream)
        count, at = ctypes.c_uint64(), self.mailbox().status + Status.printed.offset
        self._driver.download(ctypes.addressof(count), at, ctypes.sizeof(count), stream)
        if not count.value:
            return
        self._driver.zero(at, ctypes.sizeof(count), stream)
        data = ctypes.create_string_buffer(min(count.value, PRINT_BYTES))
        self._driver.download(ctypes.addressof(data), self.print_buffer, len(data), stream)
        overflowed = count.value > PRINT_BYTES
        records = reports.decode_records(kernel, data.raw, overflowed)
        reports.write_prints(reports.in_block_order(records), overflowed)


_STATUS_BYTES = ctypes.sizeof(Status)
_MONITORS: WeakSet[Monitor] = WeakSet()


def _after_fork() -> None:
    """A child has no pinned memory. With no mailbox, a launch asks the driver, which refuses."""
    for monitor in _MONITORS:
        monitor._own.mailbox, monitor._own.address = None, 0
        monitor._taken, monitor._spare, monitor.lock = [], [], threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
