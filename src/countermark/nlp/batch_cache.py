"""A cache for models that take batches. Marking reads most sentences several times."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from countermark.text.caches import holds_text

Item = TypeVar("Item", bound=Hashable)
Value = TypeVar("Value")

_MOST_VALUES = 8192


class BatchCache(Generic[Item, Value]):
    """`functools.cache` for a function that takes a batch. It runs in one thread at a time."""

    def __init__(self, compute: Callable[[list[Item]], Iterable[Value]]) -> None:
        self._compute = compute
        self._known: dict[Item, Value] = {}
        self._lock = threading.Lock()
        holds_text(self)

    def cache_clear(self) -> None:
        with self._lock:
            self._known.clear()

    def __call__(self, items: Sequence[Item]) -> list[Value]:
        with self._lock:
            if len(self._known) > _MOST_VALUES:
                self._known.clear()
            if new := [it for it in dict.fromkeys(items) if it not in self._known]:
                self._known.update(zip(new, self._compute(new), strict=True))
            return [self._known[it] for it in items]
