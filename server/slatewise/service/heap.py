"""Make the C heap suit a server that passes large buffers between threads."""

import ctypes
import platform
import time

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_KEPT_BYTES = 32 * 2**20
_TRIM_SECONDS = 2


def reuse_freed_memory() -> None:
    """Have glibc keep some freed memory for the next call, in one heap. Call it before threads start.

    By default it gives a request's buffers back to the kernel, and the next request faults them in
    again, page by page: a sixth of the time of a call with inline vectors.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in {
            _ARENA_MAX: 1,
            _MMAP_THRESHOLD: 8 * 2**20,
            _TRIM_THRESHOLD: _KEPT_BYTES,
        }.items():
            ctypes.CDLL(None).mallopt(option, value)


def keep_returning_freed_memory() -> None:
    """Give free pages back to the kernel every few seconds, for ever.

    By itself glibc shrinks the heap only from its top, so one live block there keeps all that a burst used.
    """
    if platform.libc_ver()[0] == "glibc":
        trim = ctypes.CDLL(None).malloc_trim
        while True:
            time.sleep(_TRIM_SECONDS)
            trim(ctypes.c_size_t(_KEPT_BYTES))
