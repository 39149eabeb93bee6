"""A token marker as plain data for the Triton kernels, so that schemes import no torch."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from countermark.kernels.arrays import Ints
from countermark.kernels.gpu import settings
from countermark.kernels.gpu.settings import Shape, SteeringConstants
from countermark.schemes.tokens.keyed import KeyedScheme
from countermark.schemes.tokens.steering import (
    GREEDY_TEMPERATURE,
    HORIZON,
    JITTER,
    LAGGING,
    PROBABILITY_FLOOR,
    SURE,
    Steering,
)
from countermark.stats.nulls import total_needed

if TYPE_CHECKING:
    from countermark.schemes.tokens.marker import TokenMarker

# The steering kernel holds a row's evidence in registers, for at most this many tokens.
MAX_MEMORY = 1024


class GpuForm(NamedTuple):
    """How a scheme marks, in the terms that the kernels know.

    Each layer hashes `hashed_tokens` tokens, or with `minhash` takes the least of their hashes.
    Layer k starts `offsets[k]` tokens back, or by default one. With no `cut` the step is
    Gumbel-max. With one, a ticket is green if ticket + (symbol << `turn_shift`) is at least `cut`.
    """

    hashed_tokens: int
    offsets: Sequence[int] = ()
    minhash: bool = False
    cut: int = 0
    turn_shift: int = 0


class GpuSteering(NamedTuple):
    """What the steering kernel takes. `goals[0][n]` is the total score that n tokens need."""

    controller: Steering
    constants: SteeringConstants
    end_tokens: list[int]
    goals: list[list[float]]


class GpuSpec(NamedTuple):
    """`shape` is compiled into the kernels. `table` holds the keys and the payload's symbols."""

    shape: Shape
    table: Ints
    biases: tuple[float, ...]
    steering: GpuSteering | None


def spec_of(marker: "TokenMarker") -> GpuSpec | None:
    """None if the kernels cannot take this marker's step."""
    scheme, keyed, steering = marker.scheme, marker.keyed, marker.steering
    # A subclass may mark in another way, so a form counts only for the class that declares it.
    form = scheme.gpu_form() if "gpu_form" in vars(type(scheme)) else None
    if form is None or (steering and (keyed.is_calibrated or steering.memory > MAX_MEMORY)):
        return None
    shape = Shape(
        layers=len(keyed.keys),
        lanes=_power_of_two(len(keyed.keys)),
        hashed_tokens=form.hashed_tokens,
        repeat_width=scheme.repeat_width,
        minhash=form.minhash,
        slots=keyed.code.table_shape[0] if keyed.code else 0,
        cut=form.cut,
        turn_shift=form.turn_shift,
        unmarked_below=math.ceil(marker.unmarked_share * 2**53),
        steered=steering is not None,
    )
    table = _table(keyed, form, marker.message)
    return GpuSpec(shape, table, scheme.biases, _steering(marker, steering) if steering else None)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _table(keyed: KeyedScheme, form: GpuForm, message: int) -> Ints:
    parts: dict[int, Ints | Sequence[int]] = {
        settings.LAYER_KEYS: keyed.keys.ravel().view(np.int64),
        settings.NEAREST: form.offsets or [1] * len(keyed.keys),
    }
    if form.cut:
        parts[settings.DEPTH_SCORES] = keyed.null.bins[0]
    if keyed.code:
        parts[settings.SLOT_KEY] = keyed.code.slot_key.view(np.int64)
        parts[settings.SYMBOLS] = keyed.code.symbols(message)
    table = np.zeros(settings.TABLE_SIZE, np.int64)
    for start, part in parts.items():
        table[start : start + len(part)] = part
    return table


def _steering(marker: "TokenMarker", steering: Steering) -> GpuSteering:
    code, null, push_for = marker.keyed.code, marker.keyed.null, marker.scheme.push_for
    constants = SteeringConstants(
        floor=PROBABILITY_FLOOR,
        sure=SURE,
        greedy=marker.goal.greedy,
        mean=null.moments[0],
        base=push_for(0.0),
        slope=push_for(1.0) - push_for(0.0),
        cap=push_for(math.inf),
        least=steering.least_push,
        scale=GREEDY_TEMPERATURE if marker.picks_greedily else 1.0,
        lagging=LAGGING,
        jitter=JITTER * bool(marker.unmarked_share),
        arc=code.width // code.stride if code else 0,
        ends=len(marker.end_tokens),
        end_lanes=_power_of_two(max(len(marker.end_tokens), 2)),
        memory_lanes=_power_of_two(steering.memory),
    )
    counts = range(1, steering.memory + HORIZON + 1)
    goals = [
        [0.0, *(total_needed(null, count, pace.log_goal) for count in counts)]
        for pace in steering.paces(0)[: 1 + bool(code)]
    ]
    return GpuSteering(steering, constants, marker.end_tokens.tolist(), goals)
