"""The one place that says how kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiled(function: Function, fastmath: set[str] | bool) -> Function:
    compile_ = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=fastmath)
    return cast(Function, compile_(function))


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
