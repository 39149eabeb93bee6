"""An evaluation's slow results, kept on disk under a hash of all that they depend on.

The stamps stand for code and models in that hash, so that no result outlives a change to either.
"""

import hashlib
import json
import secrets
import sqlite3
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from countermark.errors import CountermarkError

# Told a stage's name, how many of its items are done, and how many it has.
OnProgress = Callable[[str, int, int], None]


class Cache:
    """An SQLite table of results. An interrupted run loses one batch at most."""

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
        """The result for each item under these `settings`, computing only those that are missing.

        `compute` maps a batch of items to their results. Settings, items and results must be JSON.
        `stage` names the work to `on_progress`.
        """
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


# Stamps.

MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja")


def code_stamp(module: str) -> str:
    """A hash of the Python files of a loaded module's top-level package, or of the module alone.

    Outside site-packages the modules that lie beside it count too, since a plug-in may import them.
    """
    if not (file := getattr(sys.modules[module], "__file__", None)):
        # Nothing shows whether a notebook's cell is the same as before.
        return secrets.token_hex()
    top = Path(file)
    if package := sys.modules[module].__package__:
        top = top.parents[package.count(".")]
    paths = set(top.rglob("*.py")) if package else {top}
    if top.parent.name not in ("site-packages", "dist-packages"):
        paths.update(top.parent.glob("*.py"))
    sources = (path.read_bytes() for path in sorted(paths) if path.is_file())
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


def model_stamp(model: str) -> list[object]:
    """A model's name, with its files' sizes and times: a folder may be trained again in place."""
    paths = sorted(Path(model).glob("*.*"))
    files = {path.name: path.stat() for path in paths if path.suffix in MODEL_FILES}
    return [model, *((name, it.st_size, it.st_mtime_ns) for name, it in files.items())]
