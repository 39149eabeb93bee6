"""Does to a raw continuation what a chat API does: ends it at a stop, and parts off reasoning."""

from collections.abc import Iterator, Sequence

from countermark.gateway.protocol import Delta

_THINK, _END_THINK = "<think>", "</think>"


def _split_unfinished(text: str, strings: Sequence[str]) -> tuple[str, str]:
    """`text`, cut before the longest ending with which one of `strings` begins."""
    longest = max(map(len, strings), default=0)
    for start in range(max(len(text) - longest + 1, 0), len(text)):
        ending = text[start:]
        if any(it.startswith(ending) for it in strings):
            return text[:start], ending
    return text, ""


class ReplyText:
    """The text of choice `index`, a token at a time. With no `reasoning_field`, all is content."""

    def __init__(
        self, index: int, stops: Sequence[str], reasoning_field: str | None, prompt: str
    ) -> None:
        self.stopped = False
        self._index, self._stops, self._reasoning_field = index, stops, reasoning_field or ""
        self._before_stop = self._held = ""
        # A chat template may open the reasoning itself.
        opened = prompt.rstrip().endswith(_THINK)
        self._part = "answer" if not reasoning_field else "reasoning" if opened else "opening"

    def add(self, more: str) -> Iterator[Delta]:
        text = self._before_stop + more
        if places := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped, text, self._before_stop = True, text[: min(places)], ""
        else:
            text, self._before_stop = _split_unfinished(text, self._stops)
        return self._sorted(text)

    def close(self) -> Iterator[Delta]:
        """What was held back in case it began a stop string or a tag."""
        yield from self._sorted(self._before_stop)
        yield from self._delta(self._held)

    def _sorted(self, more: str) -> Iterator[Delta]:
        text, self._held = self._held + more, ""
        if self._part == "opening":
            if text.lstrip().startswith(_THINK):
                self._part, text = "reasoning", text.lstrip().removeprefix(_THINK)
            elif _THINK.startswith(text.lstrip()):
                text, self._held = "", text
            else:
                self._part = "answer"
        if self._part == "reasoning":
            thought, closed, text = text.partition(_END_THINK)
            if not closed:
                thought, self._held = _split_unfinished(thought, [_END_THINK])
            yield from self._delta(thought)
            self._part = "gap" if closed else "reasoning"
        if self._part == "gap" and (text := text.lstrip()):
            self._part = "answer"
        yield from self._delta(text)

    def _delta(self, text: str) -> Iterator[Delta]:
        if text:
            field = self._reasoning_field if self._part == "reasoning" else "content"
            yield Delta(self._index, text, field)
