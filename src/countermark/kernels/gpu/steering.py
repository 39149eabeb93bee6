"""Steering with no trip to the host: the floor, the evidence so far, and each row's push."""

import triton
import triton.language as tl

from countermark.kernels.gpu import settings
from countermark.kernels.gpu.prf import (
    green_depths,
    row_noise,
    scramble,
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
    rules: tl.constexpr,
    block: tl.constexpr,
) -> tl.tensor:
    """As `floor.apply_floor`, for one row."""
    lane = tl.arange(0, rules.end_lanes)
    ends = tl.load(end_tokens + lane, lane < rules.ends, vocabulary)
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
            end_values == top if rules.greedy else draw < tl.cumsum(tl.exp(end_values - top)) / mass
        )
        end = tl.min(tl.where(ending, ends, vocabulary))
        least = tl.minimum(top + tl.log(rules.floor * mass), best_going_on)
        least = tl.where(end < vocabulary, float("inf"), least)
        for first in range(0, vocabulary, block):
            ids = first + tl.arange(0, block)
            kept = tl.load(values + ids, ids < vocabulary)
            tl.store(values + ids, tl.where(kept >= least, kept, -float("inf")), ids < vocabulary)
        end_values = tl.where(ends == end, 0.0, -float("inf"))
        steerable = (end == vocabulary) & (1 / mass < rules.sure)
    tl.debug_barrier()
    tl.store(values + ends, end_values, ends < vocabulary)
    return steerable


@triton.jit
def _evidence(
    table: tl.tensor, tokens: tl.tensor, length: tl.tensor, shape: tl.constexpr, rules: tl.constexpr
) -> tl.tuple:
    """As `KeyedScheme.scored`: each position's score, whether it counts, and its slot."""
    lane = tl.arange(0, rules.memory_lanes)
    counts, position = (lane > 0) & (lane < length), tl.minimum(lane, length - 1)
    chosen, seeds = token_at(tokens, position), seeds_at(table, tokens, position[None, :], shape)
    contexts = tl.zeros(lane.shape, tl.uint64)
    for back in range(1, shape.repeat_width + 1):
        contexts = scramble(contexts ^ token_at(tokens, position - back))
    names = seeds + scramble(chosen)[None, :]
    for earlier in range(1, length):
        here = lane == earlier
        repeats = contexts == tl.sum(tl.where(here, contexts, 0))
        if shape.cut:
            drawn_here = tl.sum(tl.where((here & counts)[None, :], names, 0), 1)[:, None]
            repeats |= tl.max((names == drawn_here).to(tl.int32), 0) > 0
        counts &= ~(repeats & (lane > earlier))
    slots = slot_at(table, tokens, position, shape)
    drawn = tickets(seeds, chosen[None, :], symbol_of(table, slots)[None, :], shape)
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
    rules: tl.constexpr,
) -> tl.tensor:
    need = (tl.load(goals + count + left) - total - left * rules.mean).to(tl.float32) / spread
    return tl.where(
        need > out_of_reach, 0.0, tl.minimum(rules.base + rules.slope * need, rules.cap)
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
    rules: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Fill `pushes` from the last `length` tokens. `goals` gives the total needed, by count."""
    row = tl.program_id(0).to(tl.int64)
    tokens, values = history + row * history_stride, logits + row * logits_stride
    end_draw = (row_noise(row_seeds + row, steps, 1) >> 11).to(tl.float64) * 2.0**-53
    steerable = _apply_floor(values, vocabulary, end_tokens, end_draw, rules, block)
    scores, counts, slots = _evidence(table, tokens + steps - length, length, shape, rules)
    wanted = _wanted(tl.sum(counts), tl.sum(scores), goals, left, spread, out_of_reach, rules)
    wanted = tl.maximum(wanted, least)
    if shape.slots:
        first = slot_at(table, tokens, steps, shape) - rules.arc + 1
        count, total, weakest = 0, tl.full((), 0, tl.float64), tl.full((), float("inf"), tl.float64)
        for start in range(first, first + rules.arc):
            inside = (slots - start + shape.slots) % shape.slots < rules.arc
            arc_count = tl.sum(tl.where(inside, counts, 0))
            arc_total = tl.sum(tl.where(inside, scores, 0.0))
            if arc_total - arc_count * rules.mean < weakest:
                count, total, weakest = arc_count, arc_total, arc_total - arc_count * rules.mean
        for_arc = _wanted(count, total, arc_goals, arc_left, arc_spread, arc_out_of_reach, rules)
        wanted = tl.maximum(wanted, for_arc)
    wanted = rules.scale * tl.where(steerable, wanted, rules.least)
    draw = row_noise(row_seeds + row, steps, 0) >> 11
    uneven = wanted * (1 + rules.jitter * (draw.to(tl.float32) * 2.0**-52 - 1))
    even = tl.where(draw >= shape.unmarked_below, wanted, 0.0)
    tl.store(pushes + row, tl.where(wanted > rules.lagging, uneven, even))
