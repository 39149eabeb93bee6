"""The arithmetic that all token schemes share, compiled with numba, and with Triton in `gpu`."""
