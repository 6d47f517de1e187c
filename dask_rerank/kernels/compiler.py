"""The one way in which kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.registry import cpu_target

Function = TypeVar("Function", bound=Callable[..., Any])

CPU_FEATURES: str = cpu_target.target_context.codegen().magic_tuple()[2]

# Numba notices edits only to a kernel's own file, so the files that kernels share are worked into
# the name under which each is cached. So is the CPU, or unlike nodes would race for one file.
_SHARED = ("simd.py", "tile.py", "best.py", "sieve.py", "distances.py")
_SOURCES = b"".join(Path(__file__).with_name(name).read_bytes() for name in _SHARED)
_STAMP = zlib.crc32(_SOURCES + CPU_FEATURES.encode())


def kernel(function: Function) -> Function:
    """Compile on first use, without the GIL, and keep the machine code on disk if possible."""
    function.__qualname__ += f"_{_STAMP:08x}"
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no writable cache folder, as in a read-only container
        compiled.enable_caching()
    return cast(Function, compiled)


def inlined(function: Function, **options: Any) -> Function:
    """A helper for hot loops. It may not allocate, which spares it reference counting."""
    options |= {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, error_model="numpy", **options)(function))


def reassociated(function: Function) -> Function:
    """A helper whose sums may be added in any order, so that they vectorise."""
    return inlined(function, fastmath={"reassoc", "contract"})
