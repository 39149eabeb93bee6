"""The layout scheme, on a folder of PDF and Word files. It needs Poppler and LibreOffice."""

import io
import re
import resource
import subprocess
import tempfile
import unicodedata
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pikepdf
import pypdfium2

from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.cells import count_of
from benchmarks.common.commands import command, keyring_of
from benchmarks.existing_text import leaks
from countermark import Detector, Profile, mark_document
from countermark.errors import InputError
from countermark.files.spacing.layouts import movable
from countermark.files.spacing.office_printer import printed
from countermark.schemes.format.layout.scheme import codewords
from countermark.text.placement import SHIFT

RECIPIENTS = [f"{number:08x}" for number in range(1000)]
LEAKER = RECIPIENTS[7]
MOST_PAGES = 20
SCRIPTS = {"LATIN": "Latin", "CYRILLIC": "Cyrillic", "CJK": "Chinese, Japanese"}
OTHER_SCRIPTS, WORD = "Arabic, Korean", "DOCX"


def _crop(pdf, passage):
    return leaks.drawn(pdf, passage.page, 96, passage.box)


PICTURES = {
    "100 words at 96 dpi": lambda pdf, at, rng: _crop(pdf, at),
    "The same, stamped, turned and on a dark ground": lambda pdf, at, rng: leaks.surrounded(
        leaks.rotated(leaks.stamped(_crop(pdf, at)), rng.uniform(0, 360))
    ),
    "A photograph of 100 words": lambda pdf, at, rng: leaks.photographed(
        leaks.drawn(pdf, at.page, 200, at.box), rng
    ),
}


def _picked(signs, rng):
    return np.choose(rng.integers(len(signs), size=signs.shape[1]), signs)


def _rarer(signs, rng):
    return np.where(np.abs(signs.sum(axis=0)) == len(signs), signs[0], -np.sign(signs.sum(axis=0)))


# How many take part, and what they make of their signs [recipients, words].
MIXES = {
    "One recipient's copy": (1, _picked),
    "Two, word by word": (2, _picked),
    "Three, word by word": (3, _picked),
    "Five, word by word": (5, _picked),
    "Three, each word halfway": (3, lambda signs, rng: signs.mean(axis=0)),
    "Three, the commoner place": (3, lambda signs, rng: np.sign(signs.sum(axis=0))),
    "Three, the rarer place": (3, _rarer),
    "Nobody: words moved at random": (0, lambda signs, rng: rng.choice([-1, 1], signs.shape[1])),
}


def _key(label):
    return Profile.create("layout", scheme="layout", secret=f"{label:40}.".encode())


def _shortened(data, count=MOST_PAGES, first=4):
    """A long document's pages after its front matter."""
    with pikepdf.open(io.BytesIO(data)) as pdf:
        if len(pdf.pages) <= count + first or pdf.is_encrypted:
            return data
        del pdf.pages[first + count :], pdf.pages[:first]
        pdf.save(file := io.BytesIO())
    return file.getvalue()


def _script(data):
    text = leaks.poppler("pdftotext", data).decode()
    counts = Counter(unicodedata.name(it, "?").split()[0] for it in text if it.isalpha())
    latin = counts.pop("LATIN", 0)
    script, count = (counts.most_common(1) or [("", 0)])[0]
    return SCRIPTS.get(script, OTHER_SCRIPTS) if count > latin / 10 else "Latin"


def _issue_to_all(key):
    for original in key.originals.ids():
        for payload in RECIPIENTS:
            key.originals.issue(original, payload)


def _named(detector, text):
    return {span.payload for span in detector.detect(text).spans}


def _hits(pages, phrase):
    return sum(sum(1 for _ in iter(page.search(phrase).get_next, None)) for page in pages)


def _extraction(original, copy, rng):
    """For each reader: how many words or searches differ, and how many there are."""
    texts = [[page.get_textpage() for page in pypdfium2.PdfDocument(it)] for it in (original, copy)]
    pdfium = [" ".join(page.get_text_range() for page in it).split() for it in texts]
    poppler = [leaks.poppler("pdftotext", it).decode().split() for it in (original, copy)]
    for reader, (old, new) in {"PDFium": pdfium, "Poppler": poppler}.items():
        yield f"Words that {reader} extracts", (Counter(old) - Counter(new)).total(), len(old)
    phrases = [" ".join(pdfium[0][at : at + 2]) for at in rng.integers(len(pdfium[0]), size=20)]
    differing = sum(_hits(texts[0], it) != _hits(texts[1], it) for it in phrases)
    yield "Searches for two words in PDFium", differing, len(phrases)


def _cpu_seconds(*arguments):
    """Those of a whole command, with Python's start."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run(command(*arguments), check=True, capture_output=True, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, f"{sum(after[:2]) - sum(before[:2]):.1f} s"


def _times(key, original, copy, rng):
    (passage,) = leaks.passages(copy, 100, 1, rng)
    pictures = {
        "a crop": _crop(copy, passage),
        "a photograph of a page": leaks.photographed(leaks.drawn(copy, passage.page, 200), rng),
    }
    keys = [key, replace(_key("new"), name="new")]
    with keyring_of(keys) as keyring, tempfile.TemporaryDirectory() as temporary:
        folder, ring = Path(temporary), ("--keyring", keyring.folder)
        (folder / "a.pdf").write_bytes(original)
        (folder / "names.txt").write_text("\n".join(RECIPIENTS[:50]))
        each = "--for-each", folder / "names.txt", "-o", folder / "copies"
        _, seconds = _cpu_seconds("mark", "new", folder / "a.pdf", *each, *ring)
        words = movable("a.pdf", original).capacity
        yield f"Fifty copies of {MOST_PAGES} pages, {words:,} words", seconds
        for label, picture in pictures.items():
            (folder / "a.jpg").write_bytes(leaks.jpeg(picture))
            output, seconds = _cpu_seconds("detect", folder / "a.jpg", "--key", key.name, *ring)
            seconds += "" if LEAKER in output else ", and missed"
            yield f"`detect` on {label}, among {len(key.originals.ids())} documents", seconds


@benchmark(
    pictures=f"Named | {' | '.join([*SCRIPTS.values(), OTHER_SCRIPTS])} | All PDFs | {WORD}",
    extraction="Compared with the original | Differ | Of",
    totals=TOTALS,
    quick={"passages": 1, "documents": 0},
)
def layout(folder="documents", others="other-documents", documents=100, passages=3):
    """Pictures of marked PDF and Word files, each issued to 1,000 recipients.

    PDFs from `others` fill the keyring up to so many `documents`.
    """
    key, rng = _key("pictures"), np.random.default_rng(0)
    marked, refused, producers = [], Counter(), set()
    for path in sorted([*Path(folder).glob("*.pdf"), *Path(folder).glob("*.docx")]):
        data = _shortened(path.read_bytes()) if path.suffix == ".pdf" else path.read_bytes()
        try:
            copy = mark_document(key, path.name, data, payload=LEAKER)
        except InputError as error:
            refused[re.search("signed|encrypted|images|does not show|$", str(error))[0]] += 1
            continue
        if path.suffix == ".pdf":
            producer = pypdfium2.PdfDocument(data).get_metadata_value("Producer")
            producers.update(re.findall("[a-z]+", producer.lower())[:1])
            marked.append((path.name, _script(data), data, copy))
        else:
            marked.append((path.name, WORD, data, printed(path.name, copy)))
    for path in sorted(Path(others).glob("*.pdf")):
        if len(key.originals.ids()) < documents:
            with suppress(InputError):
                mark_document(key, path.name, path.read_bytes(), payload=RECIPIENTS[0])
    pdfs = [it[2:] for it in marked if it[1] != WORD]
    long = [it for it in pdfs if len(pypdfium2.PdfDocument(it[0])) == MOST_PAGES]
    times = [*_times(key, *max(long, key=lambda it: movable("a.pdf", it[0]).capacity), rng)]
    _issue_to_all(key)

    detector, found, others_named = Detector(key), defaultdict(list), []
    differing, compared = Counter(), Counter()
    for name, group, original, copy in marked:
        files = [("The PDF itself", leaks.unrecognised("a.pdf", copy))]
        for passage in leaks.passages(copy, 100, passages * (2 if group == WORD else 1), rng):
            pictures = {label: make(copy, passage, rng) for label, make in PICTURES.items()}
            files += [
                (it, leaks.unrecognised("a.jpg", leaks.jpeg(pictures[it]))) for it in pictures
            ]
        for label, text in files:
            named = _named(detector, text)
            others_named.append(bool(named - {LEAKER}))
            for column in {group, WORD if group == WORD else "all"}:
                found[label, column].append(LEAKER in named)
            if LEAKER not in named:
                print(f"Missed in {name}: {label}", flush=True)
        for label, count, total in _extraction(original, copy, rng) if group != WORD else ():
            differing[label] += count
            compared[label] += total
    columns = [*SCRIPTS.values(), OTHER_SCRIPTS, "all", WORD]
    return {
        "pictures": [
            [label, *(count_of(found[label, it]) for it in columns)]
            for label in ("The PDF itself", *PICTURES)
        ],
        "extraction": [[label, differing[label], total] for label, total in compared.items()],
        "totals": [
            ["PDFs marked, and their producers", f"{len(pdfs)}, {len(producers)}"],
            ["Refused", ", ".join(f"{it or 'other'}: {n}" for it, n in refused.items()) or "0"],
            ["Readings that named anyone else", count_of(others_named)],
            *times,
        ],
    }


def _with_gaps_of(file, signs):
    """What reading the mixed copy's gaps would give, without saving and parsing it."""
    text = leaks.unrecognised("a.pdf", b"")
    gaps = file.spacing.gaps + SHIFT * np.append(np.diff(signs), 0)
    text.layouts[0].spacing = lambda: replace(file.spacing, gaps=gaps)
    text.layouts[0].pictures = tuple
    return text


def _as_pictures(file, signs):
    copy, text = file.moved(signs), leaks.unrecognised("a.jpg", b"")
    text.layouts[0].pictures = lambda: (leaks.drawn(copy, page, 96) for page in (1, 2))
    return text


@benchmark(
    named="Leak | Files | Pictures at 96 dpi | Computed gaps | Anyone else named",
    quick={"files": 1, "pictures": 1, "computed": 5},
)
def layout_mixing(document="two-pages.pdf", files=20, pictures=4, computed=1250):
    """Recipients, of 1,000, who make one copy of a two-page PDF from theirs."""
    key, rng, data = _key("mixing"), np.random.default_rng(0), Path(document).read_bytes()
    mark_document(key, "a.pdf", data, payload=LEAKER)
    _issue_to_all(key)
    file, detector, rows = movable("a.pdf", data), Detector(key), []
    signs = (
        2 * codewords(key.keys[0], *key.originals.ids(), RECIPIENTS, np.arange(file.capacity)) - 1
    )
    ways = [
        (files, lambda file, signs: leaks.unrecognised("a.pdf", file.moved(signs))),
        (pictures, _as_pictures),
        (computed, _with_gaps_of),
    ]
    for label, (size, mix) in MIXES.items():
        cells, wrong = [], []
        for trials, leak in ways:
            caught = []
            for _ in range(trials):
                mixers = rng.choice(len(RECIPIENTS), size, replace=False)
                named = _named(detector, leak(file, mix(signs[mixers], rng)))
                guilty = {RECIPIENTS[it] for it in mixers}
                caught.append(bool(named & guilty))
                wrong.append(bool(named - guilty))
            cells.append(count_of(caught))
        rows.append([label, *cells, count_of(wrong)])
    return {"named": rows}
