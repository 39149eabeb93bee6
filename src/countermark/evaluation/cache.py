"""Slow results, kept on disk under a hash of all that they depend on."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from countermark.errors import CountermarkError

# Told a stage's name, how many of its items are done, and how many it has.
OnProgress = Callable[[str, int, int], None]


class Cache:
    """An interrupted run loses one batch at most, and changed settings never meet old results."""

    def __init__(self, path: Path, batch_size: int, on_progress: OnProgress) -> None:
        self._path, self._batch_size, self._on_progress = path, batch_size, on_progress
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path)) as database:
                database.execute("create table if not exists results (id text primary key, value)")
        except (OSError, sqlite3.Error) as error:
            raise CountermarkError(f"cannot keep results in {path}: {error}") from None

    def each(
        self,
        stage: str,
        settings: object,
        items: Sequence[Any],
        compute: Callable[[list[Any]], Sequence[Any]],
    ) -> list[Any]:
        """`compute` maps a batch of items to their results. All of these must be JSON."""
        ids = [hashlib.sha256(json.dumps([settings, item]).encode()).hexdigest() for item in items]
        with closing(sqlite3.connect(self._path, timeout=60)) as database:

            def stored(key: str) -> Any:
                return database.execute("select value from results where id = ?", [key]).fetchone()

            missing = [place for place, key in enumerate(ids) if not stored(key)]
            for first in range(0, len(missing), self._batch_size):
                self._on_progress(stage, len(items) - len(missing) + first, len(items))
                batch = missing[first : first + self._batch_size]
                results = compute([items[place] for place in batch])
                rows = zip((ids[place] for place in batch), map(json.dumps, results), strict=True)
                with database:
                    database.executemany("insert or replace into results values (?, ?)", rows)
            return [json.loads(stored(key)[0]) for key in ids]
