"""Locks that a forked child does not find held by a thread that it lacks."""

import os
import threading

_CAN_FORK = hasattr(os, "register_at_fork")

# Lowering and compiling take turns, and a fork waits for them. Launching takes no lock.
compiling = threading.RLock()
if _CAN_FORK:
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )


def freed_in_children() -> threading.Lock:
    """For what is never left half changed, so that a fork need not wait."""
    lock = threading.Lock()
    if _CAN_FORK:
        os.register_at_fork(after_in_child=lambda: lock.release() if lock.locked() else None)
    return lock
