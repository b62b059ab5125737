"""Room on Python's stack for deeply nested programs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tilebasic.errors import TileBasicError
from tilebasic.runtime.locks import freed_in_children

# Enough for 1,000 nested calls, and few enough for the C stack. A browser's is much smaller, and
# freeing a longer traceback would overflow it.
_PYTHON_FRAMES = 2_500 if sys.platform == "emscripten" else 25_000

# All threads share one limit, so the last to leave puts back the one that the first found.
_lock = freed_in_children()
_limits_found: list[int] = []


@contextmanager
def deep_stack() -> Iterator[None]:
    with _lock:
        _limits_found.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_limits_found[-1], _PYTHON_FRAMES))
    try:
        yield
    except RecursionError:
        raise TileBasicError("calls and brackets together are nested too deeply") from None
    finally:
        with _lock:
            sys.setrecursionlimit(_limits_found.pop())
