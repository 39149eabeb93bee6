"""Seeds, tickets and sampling noise. Arguments broadcast: layers down, positions across."""

import triton
import triton.language as tl

from countermark.kernels import prf
from countermark.kernels.gpu import settings

START = tl.constexpr(prf.START)
SLOT_KEY = tl.constexpr(settings.SLOT_KEY)
NEAREST = tl.constexpr(settings.NEAREST)
SYMBOLS = tl.constexpr(settings.SYMBOLS)


@triton.jit
def _rotate(word: tl.tensor, bits: tl.constexpr) -> tl.tensor:
    return (word << bits) | (word >> (64 - bits))


@triton.jit
def _absorb(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, word: tl.tensor) -> tl.tuple:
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
    token = tl.load(tokens + position, position >= 0).to(tl.int64)
    return tl.where(position >= 0, token, START).to(tl.uint64)


@triton.jit
def _hash_context(
    key: tl.tensor, tokens: tl.tensor, latest: tl.tensor, hashed_tokens: tl.constexpr
) -> tl.tensor:
    a, b, c, d = _start(key)
    for back in tl.static_range(hashed_tokens):
        a, b, c, d = _absorb(a, b, c, d, token_at(tokens, latest - back))
    return _finish(a, b, c, d, hashed_tokens)


@triton.jit
def _lowest_hash(
    key: tl.tensor, tokens: tl.tensor, latest: tl.tensor, hashed_tokens: tl.constexpr
) -> tl.tensor:
    lowest = _hash_context(key, tokens, latest, 1)
    for back in tl.static_range(1, hashed_tokens):
        lowest = tl.minimum(lowest, _hash_context(key, tokens, latest - back, 1))
    return lowest


@triton.jit
def layer_lanes(shape: tl.constexpr) -> tl.tensor:
    """[lanes, 1]. Spare lanes repeat the last layer, which changes no maximum or minimum."""
    return tl.minimum(tl.arange(0, shape.lanes), shape.layers - 1)[:, None]


@triton.jit
def seeds_at(
    table: tl.tensor, tokens: tl.tensor, position: tl.tensor, shape: tl.constexpr
) -> tl.tensor:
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
    """A symbol turns a green list's tickets, and draws a picking scheme's anew."""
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
    return tl.min(tl.where(drawn >= shape.cut, shape.layers, layer_lanes(shape)), 0)


@triton.jit
def scramble(word: tl.tensor) -> tl.tensor:
    word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9
    word = (word ^ (word >> 27)) * 0x94D049BB133111EB
    return word ^ (word >> 31)


@triton.jit
def row_noise(row_seed: tl.tensor, step: tl.tensor, stream: tl.constexpr) -> tl.tensor:
    return scramble(
        tl.load(row_seed).to(tl.uint64) + scramble((4 * step + stream + 1).to(tl.uint64))
    )
