"""False positives under fixed keys, on real documents that share much of their wording."""

import gzip
import sysconfig
from pathlib import Path
from random import Random

from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import percent, share
from benchmarks.common.corpora import corpus
from benchmarks.common.keys import rekeyed
from benchmarks.generated.five_keys import SCHEMES, five_keys
from countermark import Detector

ALPHA = 1e-3
CHARACTERS = 1000


def _pieces(text):
    return [text[at : at + CHARACTERS] for at in range(0, len(text) - CHARACTERS, CHARACTERS)]


def _source_headers():
    """The licence headers and imports that open the installed packages' Python files."""
    paths = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    heads = (path.read_bytes()[:CHARACTERS].decode(errors="replace") for path in paths)
    return [head for head in heads if "Licen" in head and len(head) > CHARACTERS / 2]


def _debian(pattern, read):
    paths = sorted(Path("/usr/share/doc").glob(pattern))
    return [it for path in paths for it in _pieces(read(path).decode(errors="replace"))[:10]]


CORPORA = {
    "Python files' licence headers": _source_headers,
    "Debian's copyright files": lambda: _debian("*/copyright", Path.read_bytes),
    "Debian's changelogs": lambda: _debian(
        "*/changelog.Debian.gz", lambda path: gzip.decompress(path.read_bytes())
    ),
    "The King James Bible": lambda: _pieces(corpus("bible")),
}


@benchmark(
    flagged="Corpus | Documents | Mark | Flagged at p < 0.001 | Keys above twice that | Worst key",
    quick={"documents": 10, "keys": 2},
)
def boilerplate(documents=4000, keys=200):
    """How the rate of false positives varies over keys that were never calibrated."""
    rows, rng = [], Random(0)
    for name, read in CORPORA.items():
        distinct = sorted(set(read()))
        texts = rng.sample(distinct, min(documents, len(distinct)))
        for scheme in SCHEMES if texts else ():
            profile = five_keys(scheme)[0]
            ids = [profile.tokenizer.encode(text) for text in texts]
            detectors = (Detector(rekeyed(profile, rng)) for _ in range(keys))
            rates = [(10 ** it.detect_ids(ids).log10_p < ALPHA).mean() for it in detectors]
            above = share(rate > 2 * ALPHA for rate in rates)
            mean, worst = percent(sum(rates) / keys, 3), percent(max(rates), 2)
            rows.append([name, len(texts), f"`{scheme}`", mean, above, worst])
    return {"flagged": rows}
