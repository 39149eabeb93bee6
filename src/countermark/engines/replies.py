"""Reads the texts of OpenAI-style replies, and counts how many of them are detectable."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter

from countermark.detection.detector import Detector
from countermark.detection.lengths import LENGTHS, length_class

Json = dict[str, Any]


def choices_of(chunk: Json) -> list[tuple[int, Json]]:
    """The choices of a reply or of one of its chunks, each with its index."""
    return [(choice.get("index", 0), choice) for choice in chunk.get("choices") or ()]


def _place_of_text(choice: Json) -> tuple[Json, str]:
    for name in ("delta", "message"):
        if isinstance(choice.get(name), dict):
            return choice[name], "content"
    return (choice, "text") if "text" in choice else (choice.setdefault("delta", {}), "content")


def text_of(choice: Json) -> str:
    """What a choice says to the reader, without reasoning or tool calls."""
    holder, name = _place_of_text(choice)
    return text if isinstance(text := holder.get(name), str) else ""


def set_text(choice: Json, text: str) -> None:
    holder, name = _place_of_text(choice)
    holder[name] = text


class ReplyTexts:
    """The text of each choice, gathered from a reply's chunks."""

    def __init__(self) -> None:
        self._parts: dict[int, list[str]] = defaultdict(list)

    def add(self, chunk: Json) -> None:
        for index, choice in choices_of(chunk):
            self._parts[index].append(text_of(choice))

    def __iter__(self) -> Iterator[str]:
        return map("".join, self._parts.values())


class ReplyMetrics:
    """Prometheus counters of the replies sent and of those in which `detector` finds a mark."""

    def __init__(self, detector: Detector, registry: CollectorRegistry) -> None:
        self.detector = detector
        self._sent, self._found = (
            Counter(f"countermark_{name}", meaning, ("characters",), registry=registry)
            for name, meaning in (
                ("replies", "Replies with text, marked or not."),
                ("replies_detectable", "Replies in which detection finds a mark."),
            )
        )
        for length in LENGTHS:
            self._sent.labels(length)
            self._found.labels(length)
        # This loads the kernels and the tokenizer, for which no reply should wait.
        detector.detect("A few words, to start with. " * 8)

    def observe(self, texts: Iterable[str]) -> None:
        for text in filter(None, texts):
            length = length_class(len(text))
            self._sent.labels(length).inc()
            self._found.labels(length).inc(self.detector.detect(text).marked)
