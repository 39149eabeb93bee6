"""What the benchmarks share: their declaration, results, inputs and clocks."""
