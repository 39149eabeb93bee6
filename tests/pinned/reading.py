"""The pinned ways of detecting. Each case maps a `Material` and the stored texts to results."""

import re
from functools import partial

from pinned.material import digest
from pinned.writing import (
    CHARACTER_KEYS,
    PAGE_KEYS,
    PROMPT,
    TOKEN_KEYS,
    WORDING_KEYS,
    cover,
    marked_file,
)

from countermark import Detector, entropy_weigher, read_document

FOREIGN_KEYS = (
    "vllm-gumbel",
    "vllm-gumbel-dual",
    "transformers-kgw",
    "transformers-kgw-selfhash",
    "transformers-synthid",
)
# What the key `gumbel-calibrated` has learned to leave unscored.
TEMPLATE = " yes yes no yes no no café yes naïve no café café yes naïve naïve no end."
ISSUED = ("5a", "17", "c0", "deadbeef", *(f"{customer:08x}" for customer in range(200)))

# To keep the file small, a record leaves out the fields that have these values.
_USUAL_IN_SPANS = {"payload_bits": None, "intact": None}
_USUAL = _USUAL_IN_SPANS | {
    "keys_searched": 1,
    **dict.fromkeys(("key", "model", "scheme", "fisher")),
    **dict.fromkeys(("outer_only", "inner_missing", "guessable_key"), False),
    **{name: [] for name in ("layers", "spans", "shades")},
}


def compact(results):
    """Results as they are recorded: no usual values, no `claims`, and floats of 12 digits."""
    if isinstance(results, list):
        return [compact(it) for it in results]
    if isinstance(results, dict):
        usual = {name for name in _USUAL if name in results and results[name] == _USUAL[name]}
        left_out = usual | {"payload", "payload_error"}
        return {name: compact(it) for name, it in results.items() if name not in left_out}
    return float(f"{results:.12g}") if isinstance(results, float) else results


def claims(results):
    """For each result, the payload that it names and its error bound; then those of its spans."""
    return [
        [[it.get("payload"), it.get("payload_error")] for it in (found, *found.get("spans", ()))]
        for found in results
    ]


def expanded(record):
    """A recorded result with all the fields that it had."""
    if "verdict" not in record:
        return record
    return _USUAL | record | {"spans": [_USUAL_IN_SPANS | span for span in record.get("spans", ())]}


def result(found):
    """A detection's fields, with the number of its shades and their digest."""
    shades = [[int(number) for number in shade] for shade in found.shades]
    return found.to_dict() | {"shades": [len(shades), digest(shades)] if shades else []}


def edited(text):
    """`text` with one word in 29 deleted, and one in 37 replaced."""
    words = enumerate(re.findall(r"\s*\S+", text), 1)
    return "".join(word if place % 37 else " no" for place, word in words if place % 29)


def embedded(text, material, length=700):
    return f"{material.words(length, 1)} {text.strip()}{material.words(length // 2, 2)}"


def token_texts(text, material):
    return [text, edited(text), embedded(text, material), material.words(150, 3), text[:22]]


def alone(case, material, texts, **options):
    """The marked, edited, embedded, unmarked and too short text, under their key alone."""
    key, text = case.split("/")[0], texts[case]
    if key in f"{CHARACTER_KEYS} {WORDING_KEYS}".split():
        versions = [text, edited(text), embedded(text, material, 200), cover(key), text[:22]]
    elif "semstamp" in key:
        others = material.prose(12)
        versions = [text, edited(text), f"{others} {text.strip()}", others, text[:22]]
    else:
        versions = token_texts(text, material)
    detector = Detector(material.keys[key], **options)
    return [result(detector.detect(version, shades=True)) for version in versions]


def weighed(case, material, texts):
    key = case.split("/")[0]
    weigher = entropy_weigher(material.model(key), prompt=PROMPT)
    detector, text = Detector(material.keys[key], weigher=weigher), texts[case]
    versions = [text, embedded(text, material, 150), material.words(80, 3)]
    return [result(detector.detect(version, shades=True)) for version in versions]


def disguised(case, material, texts):
    """Changes that detection undoes. Curly quotes give the text a second view."""
    text, detector = texts[case], Detector(material.keys[case.split("/")[0]])
    versions = [
        "\ufeff" + text.replace("a", "\u0430").replace("o", "o\u200b") + "\r\n",
        f"{text} don\u2019t \u201cso\u201d",
        text * 3,
    ]
    return [result(detector.detect(version, shades=True)) for version in versions]


def templated(case, material, texts):
    detector = Detector(material.keys[case.split("/")[0]])
    return [result(detector.detect(it, shades=True)) for it in (TEMPLATE + texts[case], TEMPLATE)]


def exported(case, material, texts):
    detector = Detector(material.export)
    return [result(detector.detect(it, shades=True)) for it in token_texts(texts[case], material)]


def in_file(case, material, texts, *, name, suffix, **options):
    """A file is marked anew, since PDFs and DOCX files are too large to store."""
    key, path = case.split("/")[0], material.folder / f"marked{suffix}"
    path.write_bytes(marked_file(key, material, name, **options))
    return [result(Detector(material.keys[key]).detect(read_document(path)))]


def posts(cases, material, texts):
    marked = [texts[case] for case in cases]
    return [*marked, embedded(marked[0], material), material.words(150, 3), "Hi", ""]


def among(keys, cases, material, texts, **options):
    """`detect_many` under several keys, which must give just what `detect` gives."""
    detector = Detector([material.keys[key] for key in keys or material.keys], **options)
    versions = posts(cases, material, texts)
    together = [result(found) for found in detector.detect_many(versions, shades=True)]
    assert compact(together[:1]) == compact([result(detector.detect(versions[0], shades=True))])
    return together


def from_ids(keys, cases, material, texts, **options):
    detector = Detector([material.keys[key] for key in keys], **options)
    tokens = (re.findall(r"\n+| ?\S+", text) for text in posts(cases, material, texts))
    found = detector.detect_ids([[material.ids.get(it, 1) for it in row] for row in tokens])
    return [
        {"marked": bool(marked), "name": key, "log10_p": float(p), "tokens_scored": int(count)}
        for marked, key, p, count in zip(
            found.marked, found.key, found.log10_p, found.tokens_scored, strict=True
        )
    ]


def joined(cases, material, texts):
    """Passages under different keys, or for different recipients, in one text."""
    keys = dict.fromkeys(case.split("/")[0] for case in cases)
    detector, passages = Detector([material.keys[key] for key in keys]), map(texts.get, cases)
    return [result(detector.detect(f"{material.words(60, 4)} ".join(passages), shades=True))]


def _plain(keys):
    return [f"{key}/plain" for key in keys]


def _cases(way, read, cases, **options):
    return {f"{case}/{way}": partial(read, case, **options) for case in cases}


_TOKENS = [*TOKEN_KEYS.split(), *FOREIGN_KEYS]
_SEALED = ["hllmw", "hllmw-positional"]
_CHARACTERS = CHARACTER_KEYS.split()
_WITH_MODELS = ["semstamp", "k-semstamp", *WORDING_KEYS.split()]
_PAYLOAD_KEYS = ["gumbel-payloads", "gumbel-64-bits", "mpac-payloads"]
# The 32-bit text was steered with a smaller margin than is now used, so no writer gives it again.
_PAYLOADS = [*(f"{key}/payload" for key in _PAYLOAD_KEYS), "gumbel-payloads/32-bits"]
_IN_CHARACTERS = [f"{key}/payload" for key in ("homoglyph", "unispach", "whitesteg")]
_FILE_KEYS = ["homoglyph", "unispach", "whitesteg"]
_FEW = ["gumbel", "kgw", "nested"]

READERS = {
    **_cases("alone", alone, _plain([*_TOKENS, *_SEALED, *_CHARACTERS, *_WITH_MODELS])),
    **_cases("alone", alone, [*_PAYLOADS, *_IN_CHARACTERS, "cals/payload"]),
    **_cases("issued", alone, [_PAYLOADS[0], _PAYLOADS[3], "gumbel/plain"], issued=ISSUED),
    **_cases("issued", alone, ["mpac-payloads/payload"], issued=ISSUED[:3]),
    **_cases("not-issued", alone, ["gumbel-payloads/other-payload"], issued=ISSUED),
    **_cases("strict", alone, ["kgw/plain"], alpha=1e-12, keys_searched=1000),
    **_cases("weighed", weighed, [*_plain([*_FEW, "sweet", "duwak", "hllmw"]), _PAYLOADS[0]]),
    **_cases("disguised", disguised, _plain(["gumbel", "kgw", "kth", "vllm-gumbel"])),
    **_cases("templated", templated, _plain(["gumbel-calibrated", "gumbel"])),
    **_cases("outer-only", exported, _PAYLOADS[:1]),
    **_cases("html", in_file, _FILE_KEYS, name="essay.html", suffix=".html", payload="2a"),
    **_cases("docx", in_file, _FILE_KEYS, name="essay.docx", suffix=".docx", payload="2a"),
    **_cases("pdf", in_file, PAGE_KEYS.split(), name="essay.txt", suffix=".pdf"),
    **_cases("pdf-payload", in_file, ["word-shift"], name="essay.txt", suffix=".pdf", payload="2a"),
    "many/one-key": partial(among, ["gumbel"], _plain(_FEW)),
    "many/few-keys": partial(among, _FEW, _plain(_FEW)),
    "many/mixed-keys": partial(
        among,
        [*_TOKENS, *_SEALED, *_CHARACTERS, *_PAYLOAD_KEYS],
        [*_plain([*_TOKENS, *_SEALED, *_CHARACTERS]), *_PAYLOADS],
    ),
    "many/all-keys": partial(
        among, None, ["gumbel/plain", "semstamp/plain", "homoglyph+cals/stacked"]
    ),
    "ids/one-key": partial(from_ids, ["gumbel"], _plain(_FEW)),
    "ids/mixed-keys": partial(
        from_ids, [*_TOKENS, *_PAYLOAD_KEYS, "homoglyph"], [*_plain(_TOKENS), *_PAYLOADS]
    ),
    "ids/issued": partial(from_ids, _PAYLOAD_KEYS, _PAYLOADS, issued=ISSUED),
    "joined/keys": partial(joined, _plain(["gumbel", "nested", "kth"])),
    "joined/payloads": partial(joined, [_PAYLOADS[0], "gumbel-payloads/other-payload"]),
    "joined/characters": partial(joined, ["homoglyph/payload", "homoglyph/plain"]),
}
# The cases that hold a payload. Their `claims` are recorded apart, in `payloads.jsonl`.
WITH_PAYLOADS = [
    case for case in READERS if re.search(r"payload|/html|/docx|many/mixed|joined/characters", case)
]
