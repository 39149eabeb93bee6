"""For docs/figures.md: every scheme for existing text, on the same human passages.

python benchmarks/wording.py {trials,quality,speed,table,sample,fit} [SCHEME...] [--first N]

`trials` comes first, and resumes. `fit` remakes deeptextmark's shipped detector, and was run with
`--first 60`.
"""

import argparse
import json
import math
import random
import textwrap
import time
import unicodedata
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path

from prose import passages

from countermark import Profile, detect, mark_document
from countermark.errors import CapacityError
from countermark.evaluation.edits import _edit_words
from countermark.generation.marking_files import text_in
from countermark.schemes import format, wording
from countermark.schemes.format.homoglyph import restore
from countermark.schemes.format.shifts import PageScheme
from countermark.schemes.payload import Payload
from countermark.schemes.wording import learned
from countermark.schemes.wording.judged import JudgedScheme
from countermark.text.english.prose import Prose

SCHEMES = {scheme.name: scheme() for scheme in (*format.REGISTERED, *wording.REGISTERED)}
# Passages joined for a second trial, where one seldom holds a mark.
JOINED = {"equimark": 3, "deeptextmark": 3, "syntax": 21}
PAYLOAD_BITS = 16
edit = _edit_words(0.05, "delete", "insert", "replace")


def retyped(text):
    """Only what a person sees survives: plain letters, spaces and quotes, and new line breaks."""
    plain = unicodedata.normalize("NFKC", restore(text)).translate(
        {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'}
    )
    paragraphs = (" ".join(paragraph.split()) for paragraph in plain.split("\n\n"))
    return "\n\n".join(textwrap.fill(it, 72, break_on_hyphens=False) for it in paragraphs)


def new_key(name, rng):
    return Profile.create(name, scheme=name, secret=rng.randbytes(32))


def file_name(key):
    return "text.pdf" if isinstance(key.scheme, PageScheme) else "text.txt"


def marked_by(key, text, payload=None):
    """As a reader gets it, or None if the mark was refused."""
    try:
        data = mark_document(key, "text.txt", text.encode(), payload=payload)
    except CapacityError:
        return None
    return text_in(file_name(key), data)


def presence(name, texts, strangers, rng):
    key, text = new_key(name, rng), "\n\n".join(texts)
    marked = marked_by(key, text)
    row = {"passages": len(texts), "capacity": key.scheme.capacity(text), "text": text}
    versions = {}
    if marked:
        typed = retyped(marked)
        versions = {"untouched": marked, "retyped": typed, "edited": edit(typed, rng, strangers)}
    row |= {"marked": marked, "found": [it for it in versions if detect(versions[it], key).marked]}
    # Other keys, on the human text and on the marked one.
    others = [new_key(name, rng) for _ in range(min(5 * len(texts), 100))]
    tested = filter(None, (text, marked)) if len(texts) == JOINED.get(name, 1) else ()
    return row | {"null": [detect(it, other).log10_p for it in tested for other in others]}


def payload_trial(name, texts, capacities, rng):
    """On the fewest last passages whose capacity suffices, so with little to spare."""
    key = new_key(name, rng)
    payload = Payload(rng.getrandbits(PAYLOAD_BITS), PAYLOAD_BITS)
    needed = key.scheme.bits_needed(payload)
    for count in range(1, len(texts) + 1):
        text = "\n\n".join(texts[-count:])
        if sum(capacities[-count:]) >= needed and key.scheme.capacity(text) >= needed:
            marked = marked_by(key, text, payload.hex)
            return {
                "passages": count,
                "right": bool(marked) and detect(marked, key).payload == payload.hex,
            }
    return None


def stored(folder, name):
    path = folder / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def trials(names, chosen, folder):
    """Passage by passage, so that the schemes share the masked model's work."""
    texts = [text for _, text in chosen]
    capacities = {name: [it["alone"]["capacity"] for it in stored(folder, name)] for name in names}
    for number, (kind, text) in enumerate(chosen):
        for name in (name for name in names if len(capacities[name]) == number):
            rng, so_far = random.Random(f"{name} {number}"), texts[: number + 1]
            row = {"kind": kind, "alone": presence(name, [text], texts[number - 1], rng)}
            capacities[name].append(row["alone"]["capacity"])
            if name in JOINED and len(so_far) % JOINED[name] == 0:
                row["joined"] = presence(name, so_far[-JOINED[name] :], text, rng)
            if name != "deeptextmark" and (name != "syntax" or number % 8 == 0):
                row["payload"] = payload_trial(name, so_far, capacities[name], rng)
            with (folder / f"{name}.jsonl").open("a") as file:
                print(json.dumps(row), file=file)


def speed(names, chosen, folder):
    """Wall time on texts that the scheme's models have not seen, once they are loaded."""
    rng, unseen = random.Random(0), cycle(text for _, text in chosen)
    rates = {name: words_a_second(new_key(name, rng), unseen) for name in names}
    (folder / "speed.json").write_text(json.dumps(rates))


def words_a_second(key, unseen):
    count = JOINED.get(key.scheme.name, 2)
    warming, to_mark, to_read = ("\n\n".join(islice(unseen, it)) for it in (2, count, 2))
    detect(marked_by(key, warming) or warming, key)
    if type(key.scheme) in wording.REGISTERED:
        # The model runs on only a few unmarked texts, so the mean needs many.
        unmarked = list(islice(unseen, 50 if isinstance(key.scheme, JudgedScheme) else 10))
        marking = seconds(lambda: marked_by(key, to_mark))
        reading = seconds(lambda: [detect(text, key) for text in unmarked])
        return 500 * count / marking, 500 * len(unmarked) / reading
    data = mark_document(key, "text.txt", to_read.encode())
    marking = seconds(lambda: mark_document(key, "text.txt", to_mark.encode()))
    return 500 * count / marking, 1000 / seconds(lambda: detect(text_in(file_name(key), data), key))


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def fit(names, chosen, folder):
    scheme = SCHEMES["deeptextmark"]
    examples = [example for _, text in chosen for example in scheme.examples(Prose(text))]
    coefficients = {name: value for name, value in learned.fit(examples, {}) if value}
    Path(str(files(wording) / "data/detector-1.json")).write_text(json.dumps(coefficients) + "\n")
    print(len(examples), "examples,", math.fsum(it.agrees for it in examples), "agree")


def main():
    import wording_quality
    import wording_table

    jobs = [
        trials,
        speed,
        fit,
        wording_quality.quality,
        wording_quality.sample,
        wording_table.table,
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=[job.__name__ for job in jobs])
    parser.add_argument("names", nargs="*", default=list(SCHEMES))
    parser.add_argument("--first", type=int, help="stop after this many passages")
    parser.add_argument("--tuning", action="store_true", help="use the tuning passages")
    arguments = parser.parse_intermixed_args()
    tuning = arguments.tuning or arguments.job == "fit"
    folder = Path("runs/wording") / ("tuning" if tuning else "report")
    folder.mkdir(parents=True, exist_ok=True)
    job = next(job for job in jobs if job.__name__ == arguments.job)
    job(arguments.names, passages(40, tuning=tuning)[: arguments.first], folder)


if __name__ == "__main__":
    main()
