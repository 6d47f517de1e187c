"""Keeping BLAS serial inside tasks, as kernels are: Dask supplies the parallelism."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

# The limit is the whole process's, so the first task sets it and the last one lifts it.
_LOCK = threading.Lock()
_LIMIT = ExitStack()
_holders = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _holders
    with _LOCK:
        if not _holders:
            _LIMIT.enter_context(threadpool_limits(1, "blas"))
        _holders += 1
    try:
        yield
    finally:
        with _LOCK:
            _holders -= 1
            if not _holders:
                _LIMIT.close()
