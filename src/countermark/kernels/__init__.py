"""Keyed arithmetic, compiled with numba."""
