"""Running English of six kinds, from Debian packages that are downloaded on first use.

The first third of each kind is for tuning and the rest for reporting. News is for reporting only.
Quick runs have only the language reference that comes with Python.
"""

import gzip
import random
import re
import subprocess
import tempfile
import zlib
from pathlib import Path

import lxml.etree
import lxml.html

from benchmarks.common.corpora import corpus
from benchmarks.common.workspace import is_quick, kept

PACKAGES = "python3.11-doc debian-handbook anarchism r-cran-janeaustenr jargon-text r-cran-tm"
# A mark may not touch these, so a paragraph that is mostly made of them is not prose to be marked.
QUOTED = re.compile(r'"[^"]*(?:"|$)|\u201c[^\u201d]*(?:\u201d|$)|`[^`]*`|\[[^\]]*\]|\{[^}]*\}')


def _html(paths, paragraphs):
    for path in sorted(paths):
        page = lxml.html.fromstring(path.read_bytes())
        for code in page.xpath("//code"):
            code.text, code[:] = f"`{code.text_content()}`", []
        yield from (paragraph.text_content() for paragraph in page.xpath(paragraphs))


def _novels(path):
    """R's lazy-load file: compressed vectors of strings, one string a line of the book."""
    packed = path.read_bytes()
    while packed:
        inflater = zlib.decompressobj()
        lines = re.findall(rb"\0\x04\0\x09\0\0\0[\0-\xff]([ -~]*)", inflater.decompress(packed[4:]))
        yield from b"\n".join(lines).decode().split("\n\n")
        packed = inflater.unused_data


def _news(folder):
    for path in sorted(folder.glob("*/reut-*.xml")):
        yield from lxml.etree.parse(path).findtext(".//BODY", "").split("\n    ")


def _unpacked(root):
    docs, r = root / "usr/share/doc", root / "usr/lib/R/site-library"
    manual = docs / "python3.11/html"
    chapters = ("howto", "library", "reference", "tutorial", "faq")
    jargon = gzip.decompress((docs / "jargon-text/jargon.txt.gz").read_bytes()).decode()
    return {
        "manual": _html([it for part in chapters for it in manual.glob(f"{part}/*.html")], "//p"),
        "handbook": _html(
            docs.glob("debian-handbook/html/en-US/*.html"), "//div[@class='para'][not(.//div)]"
        ),
        "essay": _html(docs.glob("anarchism/html/sec*.html"), "//p[not(ancestor::blockquote)]"),
        "novel": _novels(r / "janeaustenr/data/Rdata.rdb"),
        "glossary": jargon.split("\n\n"),
        "news": _news(r / "tm/texts"),
    }


def _is_prose(paragraph):
    free = QUOTED.sub("", paragraph)
    if len(free) < len(paragraph) / 2 or not re.fullmatch(r"[A-Z].{100,1500}[.?!\"]", paragraph):
        return False
    return len(re.findall(r"\b[a-z]+\b", free)) > 0.6 * len(free.split())


def _downloaded():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", *PACKAGES.split()], cwd=folder, check=True)
        for package in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, folder], check=True)
        return {
            kind: list(filter(_is_prose, (" ".join(it.split()) for it in found)))
            for kind, found in _unpacked(Path(folder)).items()
        }


def _paragraphs():
    if is_quick():
        return {"manual": list(filter(_is_prose, corpus("manual").split("\n\n")))}
    return kept("prose", _downloaded)


def _cut(found, words):
    passage = ""
    for paragraph in found:
        passage += paragraph + "\n\n"
        if len(passage.split()) >= words:
            yield re.match(rf"(?:\s*\S+){{{words}}}", passage)[0]
            passage = ""


def prose_passages(each, *, words=500, tuning=False):
    """(kind, text): up to `each` of every kind, in turns, all of exactly `words` words."""
    chosen = []
    for kind, found in _paragraphs().items():
        third = 0 if kind == "news" else len(found) // 3
        cut = list(_cut(found[:third] if tuning else found[third:], words))
        random.Random(kind).shuffle(cut)
        chosen += [(turn, kind, text) for turn, text in enumerate(cut[:each])]
    return [(kind, text) for _, kind, text in sorted(chosen)]
