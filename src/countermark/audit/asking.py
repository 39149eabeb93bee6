"""Queries to a suspect, with every answer kept until the audit ends, so that none is paid twice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from countermark.audit.journal import Journal

# Answers are saved after so many prompts, or so many replies.
PROMPTS_AT_ONCE, REPLIES_AT_ONCE = 64, 4096


class Speaker(Protocol):
    """Without `chat`, it continues each prompt."""

    chat: bool

    def sample(
        self, counts: Mapping[str, int], *, max_tokens: int, temperature: float
    ) -> dict[str, list[str]]:
        """So many independent replies to each prompt."""


class CalledSpeaker:
    """Any system that a function can put a question to."""

    chat = True

    def __init__(self, answer: Callable[[str], str]) -> None:
        self._answer = answer

    def sample(
        self, counts: Mapping[str, int], *, max_tokens: int, temperature: float
    ) -> dict[str, list[str]]:
        return {prompt: [self._answer(prompt) for _ in range(counts[prompt])] for prompt in counts}


class Asker:
    def __init__(self, speaker: Speaker, temperature: float, journal: Journal | None) -> None:
        self._speaker, self._temperature, self._journal = speaker, temperature, journal
        self.chat = speaker.chat
        self._unused: dict[str, list[str]] = defaultdict(list)
        for prompt, _, reply in journal or ():
            self._unused[prompt].append(reply)

    def ask(self, prompts: Sequence[str], repeats: int, max_tokens: int) -> list[list[str]]:
        """So many replies to each prompt. None is given out twice."""
        wanted = Counter(prompts)
        lacking = ((it, wanted[it] * repeats - len(self._unused[it])) for it in wanted)
        missing = [(prompt, count) for prompt, count in lacking if count > 0]
        size = min(PROMPTS_AT_ONCE, REPLIES_AT_ONCE // repeats)
        for first in range(0, len(missing), size):
            counts = dict(missing[first : first + size])
            new = self._speaker.sample(counts, max_tokens=max_tokens, temperature=self._temperature)
            for prompt, replies in new.items():
                self._unused[prompt] += replies
            if self._journal:
                self._journal.append([[it, *turn] for it in new for turn in enumerate(new[it])])
        return [[self._unused[prompt].pop(0) for _ in range(repeats)] for prompt in prompts]
