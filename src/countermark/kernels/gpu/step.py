"""The Triton kernels that mark a batch's logits in one launch: green-list bias and Gumbel-max.

The grid is (rows, parts), and each part takes a share of the vocabulary. Every part works out its
row's seeds and repeat check for itself, which costs less than a second launch. With `bounds`, the
histories lie end to end and each row has its own key table.
"""

import triton
import triton.language as tl

from countermark.kernels import gumbel_max as on_cpu
from countermark.kernels.gpu import settings
from countermark.kernels.gpu.prf import (
    green_depths,
    layer_lanes,
    next_context_is_new,
    row_noise,
    seeds_at,
    slot_at,
    symbol_of,
    tickets,
)

MAX_NOISE = tl.constexpr(on_cpu.MAX_NOISE)
TABLE_SIZE = tl.constexpr(settings.TABLE_SIZE)
# These change at every step, and must not cause a new compilation.
_VARYING = ("history_stride", "steps")


@triton.jit
def _ragged_row(history: tl.tensor, tables: tl.tensor, bounds: tl.tensor) -> tl.tuple:
    start = tl.load(bounds)
    steps = (tl.load(bounds + 1) - start).to(tl.int32)
    return history + start, steps, tables + tl.program_id(0) * TABLE_SIZE


@triton.jit
def _push(
    tokens: tl.tensor,
    steps: tl.tensor,
    row_seeds: tl.tensor,
    pushes: tl.tensor,
    shape: tl.constexpr,
) -> tl.tensor:
    """This row's watermark strength: 0 if its context repeats or its step is left unmarked."""
    if shape.steered:
        push = tl.load(pushes + tl.program_id(0))
    else:
        draw = row_noise(row_seeds + tl.program_id(0), steps, 0) >> 11
        push = (draw >= shape.unmarked_below).to(tl.float32)
    return tl.where(next_context_is_new(tokens, steps, shape.repeat_width), push, 0.0)


@triton.jit(do_not_specialize=_VARYING, do_not_specialize_on_alignment=("history",))
def bias(
    history: tl.tensor,
    history_stride: tl.tensor,
    steps: tl.tensor,
    logits: tl.tensor,
    logits_stride: tl.tensor,
    vocabulary: tl.tensor,
    row_seeds: tl.tensor,
    table: tl.tensor,
    pushes: tl.tensor,
    bounds: tl.tensor,
    biases: tl.tensor,
    shape: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Add push * `biases[k]` to the logit of each token that is green in layers 0 to k."""
    row = tl.program_id(0).to(tl.int64)
    tokens, values = history + row * history_stride, logits + row * logits_stride
    if bounds is not None:
        tokens, steps, table = _ragged_row(history, table, bounds + row)
    push = _push(tokens, steps, row_seeds, pushes, shape)
    if push > 0:
        seeds = seeds_at(table, tokens, steps, shape)
        symbol = symbol_of(table, slot_at(table, tokens, steps, shape))
        for first in range(tl.program_id(1) * block, vocabulary, tl.num_programs(1) * block):
            ids = first + tl.arange(0, block)
            marked = tl.load(values + ids, ids < vocabulary).to(tl.float32)
            depths = green_depths(tickets(seeds, ids[None, :], symbol, shape), shape)
            for layer in range(shape.layers):
                marked += tl.where(depths > layer, push * tl.load(biases + layer), 0.0)
            tl.store(values + ids, marked, ids < vocabulary)


@triton.jit
def _noise_ceiling(best: tl.tensor) -> tl.tensor:
    """A cheap upper bound on `_gumbel_noise`, from the float's bits, for skipping blocks."""
    bits = ((best ^ 0xFFFFFFFF) >> 1).to(tl.float32).to(tl.int32, bitcast=True)
    return 109.53 - 8.262958e-8 * bits.to(tl.float32)


@triton.jit
def _gumbel_noise(best: tl.tensor) -> tl.tensor:
    """-log(-log u), for u = (ticket + 0.5) / 2^32.

    A winning u is too near 1 for float32, so -log u is taken from its series in 1 - u.
    """
    rest = ((best ^ 0xFFFFFFFF).to(tl.float32) + 0.5) * 2.0**-32
    series = rest * (1 + rest * (0.5 + rest * (1 / 3 + rest * (0.25 + rest * 0.2))))
    return -tl.log(tl.where(rest < 0.05, series, -tl.log((best.to(tl.float32) + 0.5) * 2.0**-32)))


@triton.jit
def _packed(score: tl.tensor, token: tl.tensor) -> tl.tensor:
    """A score and its token as one positive int64, for an atomic maximum. Ties favour lower ids."""
    bits = score.to(tl.int32, bitcast=True)
    ordered = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.int64) + 2**31
    return (ordered << 31) | (0x7FFFFFFF - token).to(tl.int64)


@triton.jit(do_not_specialize=_VARYING, do_not_specialize_on_alignment=("history",))
def gumbel_max(
    history: tl.tensor,
    history_stride: tl.tensor,
    steps: tl.tensor,
    logits: tl.tensor,
    logits_stride: tl.tensor,
    vocabulary: tl.tensor,
    row_seeds: tl.tensor,
    table: tl.tensor,
    pushes: tl.tensor,
    bounds: tl.tensor,
    scratch: tl.tensor,
    chosen: tl.tensor,
    shape: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Choose argmax(logit + push * Gumbel noise) in each row, and rule out every other token.

    With `chosen`, the tokens are written there instead, and unmarked rows are sampled too.
    `scratch` [rows, 2] holds a row's best so far and how many of its parts are done. It starts and
    ends as zeros.
    """
    row = tl.program_id(0).to(tl.int64)
    tokens, values = history + row * history_stride, logits + row * logits_stride
    if bounds is not None:
        tokens, steps, table = _ragged_row(history, table, bounds + row)
    seeds = tl.zeros(layer_lanes(shape).shape, tl.uint64) + row_noise(row_seeds + row, steps, 2)
    push, symbol = 0.0, tl.full((), 0, tl.uint32)
    if shape.hashed_tokens:
        push = _push(tokens, steps, row_seeds, pushes, shape)
        if push > 0:
            seeds = seeds_at(table, tokens, steps, shape)
            symbol = symbol_of(table, slot_at(table, tokens, steps, shape))
    if chosen is not None:
        push = tl.where(push > 0, push, 1.0)
    if push > 0:
        winner, winning_score = tl.full((), -1, tl.int32), tl.full((), -float("inf"), tl.float32)
        for first in range(tl.program_id(1) * block, vocabulary, tl.num_programs(1) * block):
            ids = first + tl.arange(0, block)
            plain = tl.load(values + ids, ids < vocabulary, -float("inf")).to(tl.float32)
            plain = tl.where(plain == plain, plain, -float("inf"))
            if tl.max(plain) + push * MAX_NOISE > winning_score:
                best = tl.max(tickets(seeds, ids[None, :], symbol, shape), 0)
                if tl.max(plain + push * _noise_ceiling(best)) > winning_score:
                    score, index = tl.max(plain + push * _gumbel_noise(best), 0, True)
                    if score > winning_score:
                        winner, winning_score = first + index, score
            if chosen is None:
                tl.store(values + ids, -float("inf"), ids < vocabulary)
        cell = scratch + 2 * row
        tl.atomic_max(cell, _packed(winning_score, winner), winner >= 0)
        # The last part to finish must find every thread's writes in place.
        tl.debug_barrier()
        if tl.atomic_add(cell + 1, 1) == tl.num_programs(1) - 1:
            result = tl.atomic_xchg(cell, 0)
            token = 0x7FFFFFFF - (result & 0x7FFFFFFF)
            tl.store(cell + 1, 0)
            if chosen is None:
                tl.store(values + token, 0.0, result > 0)
            else:
                tl.store(chosen + row, tl.where(result > 0, token, 0))
