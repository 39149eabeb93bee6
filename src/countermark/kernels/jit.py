"""The one place that says how kernels are compiled."""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _private_temporary_folder() -> str:
    """A folder that lasts between runs and that only this user can write to, or "" if none.

    numba runs what it finds in its cache, so a folder that someone else made first will not do.
    """
    if sys.platform != "win32":
        with suppress(OSError):
            folder = Path(tempfile.gettempdir()) / f"countermark-kernels-{os.geteuid()}"
            folder.mkdir(mode=0o700, exist_ok=True)
            status = folder.lstat()
            if status.st_uid == os.geteuid() and not (folder.is_symlink() or status.st_mode & 0o77):
                return str(folder)
    return ""


def _compiled(function: Function, fastmath: set[str] | bool) -> Function:
    """Cached where numba chooses, else among the temporary files, else not at all.

    numba raises if it can write neither beside the source nor in the user's home.
    """
    jit = partial(numba.njit, function, nogil=True, error_model="numpy", fastmath=fastmath)
    with suppress(RuntimeError):
        return cast(Function, jit(cache=True))
    # numba reads this as a function is decorated. Other libraries keep their own setting.
    config: Any = numba.config
    chosen, config.CACHE_DIR = config.CACHE_DIR, _private_temporary_folder()
    try:
        return cast(Function, jit(cache=True))
    except RuntimeError:
        return cast(Function, jit(cache=False))
    finally:
        config.CACHE_DIR = chosen


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Kernels release the GIL and keep NaN and inf."""
    return _compiled(function, False)


def fused_kernel(function: Function) -> Function:
    """A kernel whose multiplies and adds may be fused, which can change a result's last bit."""
    return _compiled(function, {"contract"})


def summing_kernel(function: Function) -> Function:
    """A fused kernel that may also add in any order, so that its sums can be vectorised."""
    return _compiled(function, {"contract", "reassoc"})


def inlined(function: Function) -> Function:
    """A helper that is pasted into its callers, so that their loops can be vectorised."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))
