"""Keeps a model's answers, since marking reads a text twice and edits leave most sentences."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from countermark.text.caches import holds_text

Question = TypeVar("Question", bound=Hashable)
Answer = TypeVar("Answer")

_MOST_ANSWERS = 8192


class Memory(Generic[Question, Answer]):
    """`functools.cache` for a function that takes a batch. It runs in one thread at a time."""

    def __init__(self, answer: Callable[[list[Question]], Iterable[Answer]]) -> None:
        self._answer = answer
        self._known: dict[Question, Answer] = {}
        self._lock = threading.Lock()
        holds_text(self)

    def cache_clear(self) -> None:
        with self._lock:
            self._known.clear()

    def __call__(self, questions: Sequence[Question]) -> list[Answer]:
        with self._lock:
            if len(self._known) > _MOST_ANSWERS:
                self._known.clear()
            if new := [it for it in dict.fromkeys(questions) if it not in self._known]:
                self._known.update(zip(new, self._answer(new), strict=True))
            return [self._known[it] for it in questions]
