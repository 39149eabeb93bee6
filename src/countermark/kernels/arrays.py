"""Names for the arrays that pass between schemes, kernels and engines."""

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Logits = NDArray[np.float32]
Tickets = NDArray[np.uint32]
Words = NDArray[np.uint64]
