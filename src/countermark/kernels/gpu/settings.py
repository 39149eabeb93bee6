"""What the kernels are compiled for. Keys and payloads are never part of it."""

from typing import NamedTuple

# A key's table is an int64 tensor. Its parts start here: each layer's key, the slots' key, how
# far back each layer's window starts, the score of each green depth, and each slot's symbol.
LAYER_KEYS, SLOT_KEY, NEAREST, DEPTH_SCORES, SYMBOLS = 0, 16, 18, 26, 35
TABLE_SIZE = 100


class Shape(NamedTuple):
    """`hashed_tokens` tokens are hashed for each layer. With no `cut` the scheme picks, else it biases.

    `lanes` is `layers` rounded up to a power of two. A step is left unmarked if its 53-bit draw
    is under `unmarked_below`.
    """

    layers: int = 1
    lanes: int = 1
    hashed_tokens: int = 0
    repeat_width: int = 0
    minhash: bool = False
    slots: int = 0
    cut: int = 0
    turn_shift: int = 0
    unmarked_below: int = 0
    steered: bool = False


class SteeringConstants(NamedTuple):
    """Steering's constants. A push is min(`base` + `slope` * need, `cap`)."""

    floor: float
    sure: float
    greedy: bool
    mean: float
    base: float
    slope: float
    cap: float
    least: float
    scale: float
    lagging: float
    jitter: float
    arc: int
    ends: int
    end_lanes: int
    memory_lanes: int
