"""The Triton port of `schemes.tokens.steering`, so that a steered step never waits for the host.

Steering sets each step's push, the factor on its Gumbel noise or green-list bias, so that the text
is detectable by a deadline. `settings` describes the fields of `shape` and `constants`.
"""

import triton
import triton.language as tl

from countermark.kernels.gpu import settings
from countermark.kernels.gpu.prf import (
    green_depths,
    row_noise,
    scored_positions,
    seeds_at,
    slot_at,
    symbol_of,
    tickets,
    token_at,
)

DEPTH_SCORES = tl.constexpr(settings.DEPTH_SCORES)


@triton.jit
def _apply_floor(
    values: tl.tensor,
    vocabulary: tl.tensor,
    end_tokens: tl.tensor,
    draw: tl.tensor,
    constants: tl.constexpr,
    block: tl.constexpr,
) -> tl.tensor:
    """Rule out one row's very unlikely tokens, and decide by `draw` whether its text ends here.

    Returns whether the step leaves a choice to steer. Its CPU form is `softmax.apply_floor`.
    """
    lane = tl.arange(0, constants.end_lanes)
    ends = tl.load(end_tokens + lane, lane < constants.ends, vocabulary)
    end_values = tl.load(values + ends, ends < vocabulary, -float("inf")).to(tl.float32)
    tl.debug_barrier()
    tl.store(values + ends, -float("inf"), ends < vocabulary)
    tl.debug_barrier()
    tops = tl.full((block,), -float("inf"), tl.float32)
    for first in range(0, vocabulary, block):
        ids = first + tl.arange(0, block)
        tops = tl.maximum(tops, tl.load(values + ids, ids < vocabulary, -float("inf")))
    best_going_on = tl.max(tops)
    top = tl.maximum(best_going_on, tl.max(end_values))
    steerable = tl.abs(top) < float("inf")
    if steerable:
        sums = tl.zeros((block,), tl.float32)
        for first in range(0, vocabulary, block):
            ids = first + tl.arange(0, block)
            sums += tl.exp(
                tl.load(values + ids, ids < vocabulary, -float("inf")).to(tl.float32) - top
            )
        mass = tl.sum(sums) + tl.sum(tl.exp(end_values - top))
        ending = (
            end_values == top
            if constants.greedy
            else draw < tl.cumsum(tl.exp(end_values - top)) / mass
        )
        end = tl.min(tl.where(ending, ends, vocabulary))
        cutoff = tl.minimum(top + tl.log(constants.floor * mass), best_going_on)
        cutoff = tl.where(end < vocabulary, float("inf"), cutoff)
        for first in range(0, vocabulary, block):
            ids = first + tl.arange(0, block)
            kept = tl.load(values + ids, ids < vocabulary)
            tl.store(values + ids, tl.where(kept >= cutoff, kept, -float("inf")), ids < vocabulary)
        end_values = tl.where(ends == end, 0.0, -float("inf"))
        steerable = (end == vocabulary) & (1 / mass < constants.sure)
    tl.debug_barrier()
    tl.store(values + ends, end_values, ends < vocabulary)
    return steerable


@triton.jit
def _evidence(
    table: tl.tensor,
    tokens: tl.tensor,
    length: tl.tensor,
    shape: tl.constexpr,
    constants: tl.constexpr,
) -> tl.tuple:
    """Each position's score, whether it counts, and its slot. See `KeyedScheme.scored`."""
    lane = tl.arange(0, constants.memory_lanes)
    position = tl.minimum(lane, length - 1)
    chosen, seeds = token_at(tokens, position), seeds_at(table, tokens, position[None, :], shape)
    counts = scored_positions(tokens, lane, length, chosen, seeds, shape)
    slots = slot_at(table, tokens, position, shape)
    drawn = tickets(seeds, chosen[None, :], symbol_of(table, slots)[None, :], shape)
    # Only a green-list scheme has a cut. The others are Gumbel-max.
    if shape.cut:
        scores = tl.load(table + DEPTH_SCORES + green_depths(drawn, shape)).to(tl.float64)
    else:
        uniform = (tl.max(drawn, 0).to(tl.float64) + 0.5) * 2.0**-32
        scores = -tl.log(1 - tl.exp(shape.layers * tl.log(uniform)))
    return tl.where(counts, scores, 0.0), counts.to(tl.int32), slots


@triton.jit
def _wanted(
    count: tl.tensor,
    total: tl.tensor,
    goals: tl.tensor,
    left: tl.tensor,
    spread: tl.tensor,
    out_of_reach: tl.tensor,
    constants: tl.constexpr,
) -> tl.tensor:
    """The push that takes `count` tokens with this `total` score to the goal in `left` more.

    `need` is the shortfall for each remaining token, in standard deviations: `spread` is one
    token's deviation times `Pace.usable`, the number of tokens that are counted on. If `need`
    exceeds `out_of_reach`, the goal is given up.
    """
    need = (tl.load(goals + count + left) - total - left * constants.mean).to(tl.float32) / spread
    return tl.where(
        need > out_of_reach, 0.0, tl.minimum(constants.base + constants.slope * need, constants.cap)
    )


@triton.jit(
    do_not_specialize=("history_stride", "steps", "length", "left", "arc_left"),
    do_not_specialize_on_alignment=("history",),
)
def steer(
    history: tl.tensor,
    history_stride: tl.tensor,
    steps: tl.tensor,
    logits: tl.tensor,
    logits_stride: tl.tensor,
    vocabulary: tl.tensor,
    row_seeds: tl.tensor,
    table: tl.tensor,
    pushes: tl.tensor,
    end_tokens: tl.tensor,
    length: tl.tensor,
    least: tl.tensor,
    goals: tl.tensor,
    left: tl.tensor,
    spread: tl.tensor,
    out_of_reach: tl.tensor,
    arc_goals: tl.tensor,
    arc_left: tl.tensor,
    arc_spread: tl.tensor,
    arc_out_of_reach: tl.tensor,
    shape: tl.constexpr,
    constants: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Apply the floor to each row's logits, and write its push from its last `length` tokens.

    `least` is the smallest push for a step that can be steered. `goals[n]` is the total score that
    n tokens need; see `_wanted` for the three arguments after it. The `arc_` arguments are the same
    for the weakest run of payload slots that holds the next token's slot.
    """
    row = tl.program_id(0).to(tl.int64)
    tokens, values = history + row * history_stride, logits + row * logits_stride
    end_draw = (row_noise(row_seeds + row, steps, 1) >> 11).to(tl.float64) * 2.0**-53
    steerable = _apply_floor(values, vocabulary, end_tokens, end_draw, constants, block)
    scores, counts, slots = _evidence(table, tokens + steps - length, length, shape, constants)
    wanted = _wanted(tl.sum(counts), tl.sum(scores), goals, left, spread, out_of_reach, constants)
    wanted = tl.maximum(wanted, least)
    if shape.slots:
        first = slot_at(table, tokens, steps, shape) - constants.arc + 1
        count, total, weakest = 0, tl.full((), 0, tl.float64), tl.full((), float("inf"), tl.float64)
        for start in range(first, first + constants.arc):
            inside = (slots - start + shape.slots) % shape.slots < constants.arc
            arc_count = tl.sum(tl.where(inside, counts, 0))
            arc_total = tl.sum(tl.where(inside, scores, 0.0))
            if arc_total - arc_count * constants.mean < weakest:
                count, total, weakest = arc_count, arc_total, arc_total - arc_count * constants.mean
        for_arc = _wanted(
            count, total, arc_goals, arc_left, arc_spread, arc_out_of_reach, constants
        )
        wanted = tl.maximum(wanted, for_arc)
    wanted = constants.scale * tl.where(steerable, wanted, constants.least)
    # So that replies vary, a random share of the steps is left unmarked. A text that is lagging
    # cannot spare a step, so its push is jittered instead.
    draw = row_noise(row_seeds + row, steps, 0) >> 11
    jittered = wanted * (1 + constants.jitter * (draw.to(tl.float32) * 2.0**-52 - 1))
    or_skipped = tl.where(draw >= shape.unmarked_below, wanted, 0.0)
    tl.store(pushes + row, tl.where(wanted > constants.lagging, jittered, or_skipped))
