"""The caches that hold users' words or sentences, so that a service can empty them all."""

from typing import Protocol, TypeVar
from weakref import WeakSet


class _Cache(Protocol):
    def cache_clear(self) -> None: ...


Cache = TypeVar("Cache", bound=_Cache)

_caches: WeakSet[_Cache] = WeakSet()


def holds_text(cache: Cache) -> Cache:
    """Put it above `lru_cache`, or call it on anything else that has a `cache_clear`."""
    _caches.add(cache)
    return cache


def forget_text() -> None:
    for cache in list(_caches):
        cache.cache_clear()
