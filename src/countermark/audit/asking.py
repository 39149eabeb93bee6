"""Queries to a suspect, with every answer kept until the audit ends, so that none is paid twice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from countermark.audit.journal import Journal
from countermark.models.conversation import OnReplies, without_reasoning

# A speaker is given so many prompts at a time, or as many as make so many replies.
PROMPTS_AT_ONCE, REPLIES_AT_ONCE = 64, 4096


class Speaker(Protocol):
    """Without `chat`, it continues each prompt."""

    chat: bool

    def sample(
        self,
        counts: Mapping[str, int],
        *,
        max_tokens: int,
        temperature: float,
        on_replies: OnReplies | None = None,
    ) -> dict[str, list[str]]:
        """So many independent replies to each prompt. `on_replies` gets them as they come."""


class CalledSpeaker:
    """Any system that a function can put a question to."""

    chat = True

    def __init__(self, answer: Callable[[str], str]) -> None:
        self._answer = answer

    def sample(
        self,
        counts: Mapping[str, int],
        *,
        max_tokens: int,
        temperature: float,
        on_replies: OnReplies | None = None,
    ) -> dict[str, list[str]]:
        replies = {it: [self._answer(it) or "" for _ in range(counts[it])] for it in counts}
        if on_replies:
            on_replies(replies)
        return replies


class Asker:
    """Puts prompts to a speaker, and first uses up the replies that a stopped run saved."""

    def __init__(self, speaker: Speaker, temperature: float, journal: Journal | None) -> None:
        self._speaker, self._temperature, self._journal = speaker, temperature, journal
        self.chat = speaker.chat
        self._unused: dict[str, list[str]] = defaultdict(list)
        for prompt, _, reply in journal or ():
            self._unused[prompt].append(reply)

    def ask(self, prompts: Sequence[str], repeats: int, max_tokens: int) -> list[list[str]]:
        """So many replies to each prompt. None is given out twice. One without text is empty."""
        wanted = Counter(prompts)
        lacking = ((it, wanted[it] * repeats - len(self._unused[it])) for it in wanted)
        missing = [(prompt, count) for prompt, count in lacking if count > 0]
        size = min(PROMPTS_AT_ONCE, REPLIES_AT_ONCE // repeats)
        for first in range(0, len(missing), size):
            counts = dict(missing[first : first + size])
            new = self._speaker.sample(
                counts, max_tokens=max_tokens, temperature=self._temperature, on_replies=self._save
            )
            for prompt, replies in new.items():
                self._unused[prompt] += replies
        return [[self._take(prompt) for _ in range(repeats)] for prompt in prompts]

    def _take(self, prompt: str) -> str:
        reply = self._unused[prompt].pop(0)
        return without_reasoning(reply) if self.chat else reply

    def _save(self, new: Mapping[str, list[str]]) -> None:
        """Empty replies are left out: by the next run, their cause may have been mended."""
        rows = [[it, turn, reply] for it in new for turn, reply in enumerate(new[it]) if reply]
        if self._journal and rows:
            self._journal.append(rows)
