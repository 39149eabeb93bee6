"""Reads a reply in progress as the detector will read it: as units, without its reasoning.

The result depends only on the tokens given. A long reply's last reading is kept, and is reused
where its tokens still match, so that a step does not read the whole reply again.
"""

import re
from typing import NamedTuple

import numpy as np

from countermark.kernels.arrays import Ints
from countermark.kernels.jit import kernel
from countermark.schemes.words.keyed import NO_CONTEXTS, unit_contexts
from countermark.text.frozen.units import Bytes, Roles, character_roles, segment
from countermark.text.tokenizer import Spelling, spell

_REASONING = (
    (b"<think>", b"</think>"),
    (b"[THINK]", b"[/THINK]"),
    (b"<|channel|>analysis", b"<|channel|>final<|message|>"),
)
_REASONING_END = re.compile(b"|".join(re.escape(end) for _, end in _REASONING))
# Readings are kept for this many replies, from this length on.
KEPT_REPLIES, KEPT_FROM = 1024, 48
# The last tokens are always read again, as they may be drafts that the engine takes back.
UNSETTLED = 8


def answer_start(spelling: Spelling, history: Ints, prompt: Ints | None) -> int | None:
    """How many tokens of a reply are reasoning. None if it is still reasoning."""
    reply = spelling.text(history)
    if end := _REASONING_END.search(reply):
        return int(spelling.lengths(history).cumsum().searchsorted(end.end())) + 1
    # A chat template may open the reasoning itself. A negative id there stands for an image.
    last = history[:0] if prompt is None else prompt[-4:]
    before = spelling.text(last[last >= 0]).rstrip()
    opening = reply[:40].lstrip()
    return None if any(before.endswith(it) or opening.startswith(it) for it, _ in _REASONING) else 0


class Reading(NamedTuple):
    """A reply's `units` from token `start` on, their `unit_contexts`, and how the text ends.

    No later token can change the `settled_units`, which end with the `settled` tokens of the reply.
    """

    start: int | None
    settled: Ints
    settled_units: int = 0
    units: Ints = np.zeros(0, np.int64)
    contexts: Ints = NO_CONTEXTS
    ending: int = 0


@kernel
def _opens_with(history: Ints, tokens: Ints) -> bool:
    differences = len(history) < len(tokens)
    for index in range(min(len(history), len(tokens))):
        differences |= history[index] != tokens[index]
    return not differences


@kernel
def _read_on(
    history: Ints,
    first: int,
    known: int,
    units: Ints,
    contexts: Ints,
    spellings: tuple[Bytes, Ints, Ints],
    roles: Roles,
) -> tuple[Bytes, tuple[Ints, int, Ints, Ints, int]]:
    """The text from token `first`, which follows `known` of the `units`, and the new reading."""
    data, places = spell(history[first:], np.arange(len(history) - first + 1), *spellings)
    # No unit reaches across white space, so reading can start again there.
    cut = max(len(history) - first - UNSETTLED, 0)
    while cut and not (places[cut] < len(data) and data[places[cut]] in (10, 32)):
        cut -= 1
    more, bounds, endings = segment(data, np.array([0, places[cut], len(data)]), roles, None)
    units = np.concatenate((units[:known], more))
    contexts = unit_contexts(units, contexts[:known])
    return data, (history[: first + cut].copy(), known + bounds[1], units, contexts, endings[1])


class ReplyReader:
    """Reads the replies of one marker. Threads may share it."""

    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling
        self._kept: dict[tuple[int, bytes], Reading] = {}

    def read(self, history: Ints, row_seed: np.uint64, prompt: Ints | None) -> Reading:
        name = int(row_seed), b"" if prompt is None else prompt[-4:].tobytes()
        reading = None
        if (kept := self._kept.pop(name, None)) and _opens_with(history, kept.settled):
            text, reading = self._continued(history, kept)
            reading = None if _REASONING_END.search(text.data) else reading
        if reading is None:
            start = answer_start(self._spelling, history, prompt)
            _, reading = self._continued(history, Reading(start, history[: start or 0]))
        if len(reading.settled) >= KEPT_FROM:
            self._kept[name] = reading
            if len(self._kept) > KEPT_REPLIES:
                # The oldest are mostly of replies that have ended.
                self._kept = dict([*self._kept.items()][KEPT_REPLIES // 4 :])
        return reading

    def _continued(self, history: Ints, last: Reading) -> tuple[Bytes, Reading]:
        known = len(last.settled), last.settled_units, last.units, last.contexts
        text, read = _read_on(history, *known, self._spelling.arrays, character_roles())
        return text, Reading(last.start, *read)
