"""Names for the arrays that pass between schemes, kernels and engines.

`Words` are unsigned 64-bit integers, such as keys and seeds. `Tickets` are the PRF's 32-bit
outputs. `Logits` are any 32-bit floats, scores and symbol tables too. A batch of texts is one
array, beside its `bounds`.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Logits = NDArray[np.float32]
Tickets = NDArray[np.uint32]
Words = NDArray[np.uint64]


def joined(rows: Sequence[Ints]) -> tuple[Ints, Ints]:
    """The rows concatenated, and bounds such that row i is `values[bounds[i] : bounds[i + 1]]`."""
    bounds = np.array([0, *accumulate(map(len, rows))])
    return rows[0] if len(rows) == 1 else np.concatenate(rows), bounds
