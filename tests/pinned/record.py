"""Record the pinned cases that have no record yet: `PYTHONPATH=tests python -m pinned.record`.

No record is ever replaced. To accept a deliberate change, delete that case's line first.
"""

import hashlib
import json
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import toy
from pinned import material as stored
from pinned.material import Material, save_model
from pinned.reading import FOREIGN_KEYS, READERS, TEMPLATE, WITH_PAYLOADS, claims, compact
from pinned.writing import WRITERS
from samples import foreign

from countermark import Keyring, Profile
from countermark.evaluation.calibration import calibrate

# A toy language with sentences. One word in seven ends one, and two in five can start one.
PROSE = tuple(
    (word.title() if number % 5 < 2 else word) + "." * (number % 7 == 0)
    for number, word in enumerate(toy.LATIN[:300])
)

# Beside one key with the defaults for each scheme, which is named after it.
VARIANTS = {
    "gumbel-3-layers": ("gumbel", {"layers": 3, "random_share": 0}),
    "gumbel-context-1": ("gumbel", {"context": 1, "layers": 1}),
    "gumbel-calibrated": ("gumbel", {}),
    "gumbel-payloads": ("gumbel", {}),
    "gumbel-64-bits": ("gumbel", {}),
    "rewording": ("gumbel", {}),
    "nested-3-layers": ("nested", {"deltas": (1.0, 1.5, 2.0)}),
    "kgw-window-3": ("kgw", {"context": 3, "gamma": 0.5, "delta": 3}),
    "kgw-minhash": ("kgw", {"hashing": "minhash"}),
    "kgw-selfhash": ("kgw", {"hashing": "selfhash"}),
    "hllmw-positional": ("hllmw", {"code": "positional"}),
    "mpac-payloads": ("mpac", {}),
    "kth-its": ("kth", {"sampling": "its", "key_length": 128}),
    "k-semstamp": ("k-semstamp", {"clusters": 8}),
    "homoglyph-spaces": ("homoglyph", {"letters": False}),
    "homoglyph-positional": ("homoglyph", {"code": "positional"}),
    "line-shift-1-bit": ("line-shift", {"bits": 1}),
    "vllm-gumbel-dual": ("vllm-gumbel", {"algorithm": "dual_key_gumbel"}),
    "transformers-kgw-selfhash": ("transformers-kgw", {"seeding_scheme": "selfhash"}),
}
DEFAULTS = """gumbel nested hllmw kgw mpac sweet kth duwak semstamp homoglyph whitesteg unispach
line-shift word-shift equimark deeptextmark cals invariant syntax vllm-gumbel transformers-kgw
transformers-synthid""".split()  # noqa: SIM905
PAYLOAD_BITS = {"gumbel-payloads": (8, 32), "gumbel-64-bits": (64,), "mpac-payloads": (8,)}


def secret_of(name):
    secret = hashlib.sha256(name.encode()).digest()
    if name not in FOREIGN_KEYS:
        return secret
    if name == "transformers-synthid":
        return str([int.from_bytes(secret[at : at + 2]) for at in range(0, 18, 2)]).encode()
    # 42 is a guessable key.
    return b"42" if name == "vllm-gumbel-dual" else str(int.from_bytes(secret[:7])).encode()


def add_keys(folder):
    keyring = Keyring(stored.KEYRING)
    models = {
        name: save_model(folder / name, toy.engine(words).to_str().encode())
        for name, words in (("toy", toy.LATIN), ("toy-prose", PROSE))
    }
    for name, (scheme, settings) in ({it: (it, {}) for it in DEFAULTS} | VARIANTS).items():
        if name in keyring:
            continue
        model = "toy-prose" if name in ("semstamp", "k-semstamp", "rewording") else "toy"
        fit = None
        if scheme == "k-semstamp":
            fit = toy.texts(None, 400, rows=5, words=PROSE, spread=1)
        options = {"scheme": scheme, "settings": settings, "secret": secret_of(name), "fit": fit}
        key = Profile.create(name, model=models[model], **options)
        keyring.add(replace(key, model=key.model and model))
        for bits in PAYLOAD_BITS.get(name, ()):
            keyring.allow_payloads(name, bits=bits)
        if name == "gumbel-calibrated":
            documents = [TEMPLATE + text for text in toy.texts(None, 30, rows=24)]
            keyring.set_boilerplate(name, calibrate(key, documents).profile.boilerplate)
    keyring.export("gumbel-payloads", stored.EXPORT, outer_only=True)


def add_records(name, cases, run):
    """Write one case a line, so that a change shows as that line."""
    path = stored.HERE / f"{name}.jsonl"
    records = stored.recorded(name) if path.exists() else {}
    records |= {case: run(case) for case in cases if case not in records}
    lines = (json.dumps(it, ensure_ascii=False, separators=(",", ":")) for it in records.items())
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return records


def foreign_text(key):
    return key.tokenizer.decode(foreign.tokens(key, 120))


def main():
    with tempfile.TemporaryDirectory() as temporary:
        add_keys(Path(temporary, "keygen"))
        material = Material(Path(temporary))
        writers = {name: partial(write, material) for name, write in WRITERS.items()}
        for name in FOREIGN_KEYS:
            writers[f"{name}/plain"] = partial(foreign_text, material.keys[name])
        texts = add_records("written", writers, lambda case: writers[case]())
        results = cache(lambda case: READERS[case](material, texts))
        add_records("read", READERS, lambda case: compact(results(case)))
        add_records("payloads", WITH_PAYLOADS, lambda case: claims(results(case)))


if __name__ == "__main__":
    main()
