"""Human text: Python's manual, the King James Bible and the GCIDE dictionary.

Full runs need `apt-get install python3.11-doc bible-kjv dict-gcide`. Quick runs take the language
reference that comes with Python in place of all three.
"""

import gzip
import random
import re
import subprocess
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

from lxml import html

from benchmarks.common.workspace import is_quick

MANUAL = Path("/usr/share/doc/python3.11/html")
SOURCES = ("manual", "bible", "dictionary")


def _unwrapped(text):
    paragraphs = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text))
    return "\n\n".join(filter(None, paragraphs))


def _manual():
    return "\n\n".join(path.read_text() for path in sorted((MANUAL / "_sources").rglob("*.txt")))


def _typeset_manual():
    pages = (html.parse(path) for path in sorted(MANUAL.glob("[fhlrt]*/*.html")))
    paragraphs = (it.text_content() for page in pages for it in page.iter("p"))
    return "\n\n".join(it for it in paragraphs if len(it) > 200)


def _bible():
    verses = subprocess.check_output(["bible", "-l0", "Gen1:1-Rev22:21"], text=True)
    return re.sub(r"(?m)^ *\d+ ", "", verses)


def _dictionary():
    with gzip.open("/usr/share/dictd/gcide.dict.dz", "rt", encoding="latin-1") as dictionary:
        return dictionary.read()


def _reference():
    return _unwrapped("\n\n".join(topics.values()))


_READERS = {
    "manual": lambda: _unwrapped(_manual()),
    "manual, typeset": lambda: _unwrapped(_typeset_manual()),
    "manual, hard-wrapped": _manual,
    "bible": lambda: _unwrapped(_bible()),
    "dictionary": lambda: _unwrapped(_dictionary()[:12_000_000]),
    "dictionary, last part": lambda: _dictionary()[20_000_000:],
}


@cache
def _read(reader):
    return reader()


def corpus(name):
    """One long string, with a blank line between paragraphs."""
    return _read(_reference if is_quick() else _READERS[name])


def passage(text, length, rng):
    """So many characters from a random place, starting at a word."""
    start = text.index(" ", rng.randrange(len(text) - length - 1000)) + 1
    return text[start : start + length]


def human_passages(count, shortest, longest=None, *, seed=0):
    """Passages from each source in turn, with lengths in characters spread on a log scale."""
    rng, ratio = random.Random(seed), (longest or shortest) / shortest
    return [
        passage(corpus(SOURCES[index % 3]), round(shortest * ratio ** rng.random()), rng)
        for index in range(count)
    ]


def plain_passages(count, length, *, seed):
    """Running English with no markup: the Bible and the manual's plain paragraphs in turn."""
    plain = re.compile(r"[A-Z][\w\s,.;'\"()-]{100,}\.")
    texts = [corpus("bible"), "\n\n".join(filter(plain.fullmatch, corpus("manual").split("\n\n")))]
    rng = random.Random(seed)
    return [passage(texts[index % 2], length, rng) for index in range(count)]
