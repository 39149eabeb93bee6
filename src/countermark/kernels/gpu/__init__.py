"""The marking step in Triton. Its seeds and tickets equal the numba kernels' bit for bit."""
