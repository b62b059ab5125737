"""Recognises that memory has run out, which libraries report in many ways."""

import errno

# Words of the loader of shared libraries, of `threading`, and of code in C, C++ and Rust.
_PHRASES = (
    "failed to map segment",
    "cannot map zero-fill pages",
    "can't start new thread",
    "bad_alloc",
    "allocate memory",
    "out of memory",
    "memory allocation",
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether it, or what led to it, is a failure to get memory."""
    while error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        if any(words in str(error).lower() for words in _PHRASES):
            return True
        error = error.__cause__ or error.__context__
    return False
