"""The one place that says how kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Kernels release the GIL and keep NaN and inf."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def fused_kernel(function: Function) -> Function:
    """A kernel whose multiplies and adds may be fused, which can change a result's last bit."""
    compile_ = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
    return cast(Function, compile_(function))


def summing_kernel(function: Function) -> Function:
    """A fused kernel that may also add in any order, so that its sums can be vectorised."""
    freedoms = {"contract", "reassoc"}
    compile_ = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=freedoms)
    return cast(Function, compile_(function))


def inlined(function: Function) -> Function:
    """A helper that is pasted into its callers, so that their loops can be vectorised."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))
