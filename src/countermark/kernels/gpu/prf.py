"""The Triton port of `kernels.prf`: context hashing, tickets, sampling noise and the repeat rule.

Arguments broadcast to [layers, positions]. `tokens` points to one row's history, and `table` to one
key's table, as `settings` lays it out.
"""

import triton
import triton.language as tl

from countermark.kernels import prf
from countermark.kernels.gpu import settings

START = tl.constexpr(prf.START)
SLOT_KEY = tl.constexpr(settings.SLOT_KEY)
NEAREST = tl.constexpr(settings.NEAREST)
SYMBOLS = tl.constexpr(settings.SYMBOLS)
HISTORY_BLOCK = tl.constexpr(512)


@triton.jit
def _rotate(word: tl.tensor, bits: tl.constexpr) -> tl.tensor:
    return (word << bits) | (word >> (64 - bits))


@triton.jit
def _absorb(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, word: tl.tensor) -> tl.tuple:
    """Feed one 64-bit word into the state of SipHash-2-4."""
    d = d ^ word
    for _ in tl.static_range(2):
        a, c = a + b, c + d
        b, d = _rotate(b, 13) ^ a, _rotate(d, 16) ^ c
        a, c = _rotate(a, 32) + d, c + b
        b, c, d = _rotate(b, 17) ^ c, _rotate(c, 32), _rotate(d, 21) ^ a
    return a ^ word, b, c, d


@triton.jit
def _start(key: tl.tensor) -> tl.tuple:
    low, high = tl.load(key).to(tl.uint64), tl.load(key + 1).to(tl.uint64)
    a, b = low ^ 0x736F6D6570736575, high ^ 0x646F72616E646F6D
    return a, b, low ^ 0x6C7967656E657261, high ^ 0x7465646279746573


@triton.jit
def _finish(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, words: tl.constexpr
) -> tl.tensor:
    a, b, c, d = _absorb(a, b, c, d, tl.full((), 8 * words, tl.uint64) << 56)
    c = c ^ 0xFF
    for _ in tl.static_range(2):
        a, b, c, d = _absorb(a, b, c, d, tl.full((), 0, tl.uint64))
    return a ^ b ^ c ^ d


@triton.jit
def token_at(tokens: tl.tensor, position: tl.tensor) -> tl.tensor:
    """The token at `position`, or `START` before the text begins."""
    token = tl.load(tokens + position, position >= 0).to(tl.int64)
    return tl.where(position >= 0, token, START).to(tl.uint64)


@triton.jit
def _hash_context(
    key: tl.tensor, tokens: tl.tensor, latest: tl.tensor, hashed_tokens: tl.constexpr
) -> tl.tensor:
    """SipHash of `hashed_tokens` tokens, from the position `latest` backwards."""
    a, b, c, d = _start(key)
    for back in tl.static_range(hashed_tokens):
        a, b, c, d = _absorb(a, b, c, d, token_at(tokens, latest - back))
    return _finish(a, b, c, d, hashed_tokens)


@triton.jit
def _lowest_hash(
    key: tl.tensor, tokens: tl.tensor, latest: tl.tensor, hashed_tokens: tl.constexpr
) -> tl.tensor:
    """The least of those tokens' single hashes, for min-hash seeding."""
    lowest = _hash_context(key, tokens, latest, 1)
    for back in tl.static_range(1, hashed_tokens):
        lowest = tl.minimum(lowest, _hash_context(key, tokens, latest - back, 1))
    return lowest


@triton.jit
def layer_lanes(shape: tl.constexpr) -> tl.tensor:
    """Layer indices [lanes, 1]. Spare lanes repeat the last, which changes no max or min."""
    return tl.minimum(tl.arange(0, shape.lanes), shape.layers - 1)[:, None]


@triton.jit
def seeds_at(
    table: tl.tensor, tokens: tl.tensor, position: tl.tensor, shape: tl.constexpr
) -> tl.tensor:
    """Each layer's PRF seed for the token at `position`."""
    layer = layer_lanes(shape)
    key, latest = table + 2 * layer, position - tl.load(table + NEAREST + layer)
    if shape.minhash:
        lowest = _lowest_hash(key, tokens, latest, shape.hashed_tokens)
        a, b, c, d = _start(key)
        for _ in tl.static_range(2):
            a, b, c, d = _absorb(a, b, c, d, lowest)
        seeds = _finish(a, b, c, d, 2)
    else:
        seeds = _hash_context(key, tokens, latest, shape.hashed_tokens)
    return seeds


@triton.jit
def slot_at(
    table: tl.tensor, tokens: tl.tensor, position: tl.tensor, shape: tl.constexpr
) -> tl.tensor:
    """The payload slot that the token at `position` carries, or 0 if there is no payload."""
    if shape.slots:
        slot = (
            _hash_context(table + SLOT_KEY, tokens, position - 1, shape.hashed_tokens) % shape.slots
        )
    else:
        slot = position * 0
    return slot.to(tl.int32)


@triton.jit
def symbol_of(table: tl.tensor, slot: tl.tensor) -> tl.tensor:
    return tl.load(table + SYMBOLS + slot).to(tl.uint32)


@triton.jit
def tickets(
    seeds: tl.tensor, tokens: tl.tensor, symbol: tl.tensor, shape: tl.constexpr
) -> tl.tensor:
    """The PRF's 32-bit output for each seed and token, as `prf.ticket` gives it.

    A payload's symbol rotates a green list's tickets. Under Gumbel-max it is mixed into the seed.
    """
    high = (seeds >> 32).to(tl.uint32)
    if not shape.cut:
        high += symbol * 0x9E3779B9
    value = (tokens.to(tl.uint32) ^ seeds.to(tl.uint32)) * 0x85EBCA6B
    value = (value ^ (value >> 15)) + high
    value = (value ^ (value >> 16)) * 0x21F0AAAD
    value = (value ^ (value >> 15)) * 0x735A2D97
    value = value ^ (value >> 15)
    if shape.turn_shift:
        value += symbol << shape.turn_shift
    return value


@triton.jit
def green_depths(drawn: tl.tensor, shape: tl.constexpr) -> tl.tensor:
    """For each token, in how many layers it is green, counting from the first until one is red."""
    return tl.min(tl.where(drawn >= shape.cut, shape.layers, layer_lanes(shape)), 0)


@triton.jit
def scramble(word: tl.tensor) -> tl.tensor:
    """The SplitMix64 finaliser."""
    word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9
    word = (word ^ (word >> 27)) * 0x94D049BB133111EB
    return word ^ (word >> 31)


@triton.jit
def row_noise(row_seed: tl.tensor, step: tl.tensor, stream: tl.constexpr) -> tl.tensor:
    """64 random bits that depend on no key, from a row's seed and step.

    `stream` is 0 for leaving a step unmarked, 1 for ending the text, and 2 for plain sampling.
    """
    return scramble(
        tl.load(row_seed).to(tl.uint64) + scramble((4 * step + stream + 1).to(tl.uint64))
    )


@triton.jit
def next_context_is_new(tokens: tl.tensor, steps: tl.tensor, width: tl.constexpr) -> tl.tensor:
    """The repeat rule for the next step: whether the last `width` tokens are a new context.

    Its CPU form is `prf.next_contexts`.
    """
    repeats = tl.zeros((HISTORY_BLOCK,), tl.int32)
    for first in range(width, steps, HISTORY_BLOCK):
        earlier = first + tl.arange(0, HISTORY_BLOCK)
        same = earlier < steps
        for back in tl.static_range(1, width + 1):
            same &= tl.load(tokens + earlier - back, same) == tl.load(tokens + steps - back)
        repeats |= same.to(tl.int32)
    return (steps > 0) & (tl.max(repeats) == 0)


@triton.jit
def scored_positions(
    tokens: tl.tensor,
    lane: tl.tensor,
    length: tl.tensor,
    chosen: tl.tensor,
    seeds: tl.tensor,
    shape: tl.constexpr,
) -> tl.tensor:
    """The repeat rule for a text: the mask [lanes] of the positions that a detector scores.

    A position is dropped if its context came earlier or, for a green list, if its seed and token
    did. `chosen` is [lanes] and `seeds` [layers, lanes]. Its CPU form is `prf.unrepeated_contexts`
    and then `prf.first_draws`.
    """
    counts, position = (lane > 0) & (lane < length), tl.minimum(lane, length - 1)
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
    return counts
