"""The measurements behind docs/results. Start with `python -m benchmarks list`."""
