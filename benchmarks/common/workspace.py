"""Where a run keeps its slow intermediate results, so that it can resume."""

import json
import os
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).parents[2]
DATA = ROOT / "benchmarks/data"
# An environment variable, so that the processes which a benchmark starts see it too.
_QUICK = "BENCHMARKS_QUICK"


@contextmanager
def mode(*, quick):
    with patch.dict(os.environ, {_QUICK: "1" if quick else ""}):
        yield


def is_quick():
    return bool(os.environ.get(_QUICK))


def runs(name):
    """A path under runs/, whose folder exists. Quick runs keep theirs apart, in runs/quick."""
    path = Path("runs/quick" if is_quick() else "runs", name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def kept(name, make, *arguments):
    """`make(*arguments)` as JSON. It is computed only if runs/NAME.json is missing."""
    if not (path := runs(f"{name}.json")).exists():
        draft = path.with_suffix(".part")
        draft.write_text(json.dumps(make(*arguments)))
        draft.replace(path)
    return json.loads(path.read_text())
