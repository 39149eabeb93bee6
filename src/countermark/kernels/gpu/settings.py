"""The constants compiled into the Triton kernels. Keys and payloads are never among them."""

from typing import NamedTuple

# A key's table is an int64 tensor. Its parts start here: each layer's key, the slots' key, how
# far back each layer's context starts, the score of each green depth, and each slot's symbol.
LAYER_KEYS, SLOT_KEY, NEAREST, DEPTH_SCORES, SYMBOLS = 0, 16, 18, 26, 35
TABLE_SIZE = 100


class Shape(NamedTuple):
    """The form of a scheme's step. Each distinct value compiles its own kernels.

    Each of `layers` keys hashes `hashed_tokens` tokens; with none, nothing is marked. `lanes` is
    `layers` rounded up to a power of two. The repeat rule compares `repeat_width` tokens. With a
    `cut` the step biases a green list, and otherwise it is Gumbel-max; see `GpuForm`. `slots` is
    the payload's number of slots. A step is left unmarked if its 53-bit random draw is under
    `unmarked_below`.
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
    """The steering controller's constants, most of them from `schemes.tokens.steering`.

    A push is min(`base` + `slope` * need, `cap`), where need is the z-score that each remaining
    token must add. `mean` is a token's score under the null. `arc` is the number of slots that one
    payload bit affects, and `ends` the number of end tokens. Lanes are sizes rounded up to a power
    of two.
    """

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
