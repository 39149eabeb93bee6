"""What `protect` leaves in a folder for a later audit. It gives nothing away without the key."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from countermark.audit.journal import Journal
from countermark.editing.reword_sample import Draft
from countermark.errors import CountermarkError
from countermark.files.atomic import write_atomically
from countermark.keys.profile import Profile
from countermark.schemes.subkeys import subkey

FORMAT_VERSION = 1
RECORDS = ".countermark"
CHANCE_DIGITS = 7


def key_check(profile: Profile) -> str:
    return subkey(profile.keys[-1], "manifest")[:16].hex()


def manifest_path(folder: Path) -> Path:
    return folder / RECORDS / "manifest.json"


@dataclass(frozen=True)
class Manifest:
    """`sources` gives each protected file the SHA-256 of its original.

    `finished` is the time at which the last file was written, and `drafts` how many there were.
    """

    key: str
    key_check: str
    model: str
    field: str
    benchmark: bool
    temperature: float
    similarity: float
    encoder: str
    sources: dict[str, str]
    finished: str | None = None
    drafts: int = 0
    # A trigger mark, and no rewording. Which mark is in its own, encrypted record.
    planted: bool = False

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = manifest_path(folder)
        if not path.exists():
            raise CountermarkError(f"{folder} was not made by protect: it has no {RECORDS} folder")
        try:
            fields = {**json.loads(path.read_bytes())}
            if fields.pop("format") <= FORMAT_VERSION:
                return cls(**fields)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise CountermarkError(f"{path} is damaged: restore it") from None
        raise CountermarkError(f"{folder} was made by a newer Countermark: upgrade to use it")

    def profile(self, folder: Path, keys: Iterable[Profile]) -> Profile:
        if found := next((key for key in keys if key_check(key) == self.key_check), None):
            return found
        raise CountermarkError(
            f"{folder} was protected with a key called {self.key!r}, which is not in the "
            "keyring with all its layers"
        )

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT_VERSION, **asdict(self)}, indent=2) + "\n"
        write_atomically(manifest_path(folder), [text.encode()], replace=True, private=False)


def passages_journal(folder: Path, profile: Profile) -> Journal:
    """Each record lists the original pieces of a short document, or of a part of a long one."""
    return Journal(folder / RECORDS / "passages", profile)


def drafts_journal(folder: Path, profile: Profile) -> Journal:
    """Failed drafts too: an audit that read only the good ones would favour any good model."""
    return Journal(folder / RECORDS / "drafts", profile)


def dump_draft(draft: Draft) -> dict[str, Any]:
    chances = [
        [[token, round(it, CHANCE_DIGITS)] for token, it in step.items()]
        for step in draft.probabilities
    ]
    return vars(draft) | {"chances": chances}


def parse_draft(record: dict[str, Any]) -> Draft:
    return replace(Draft(**record), chances=list(map(dict, record["chances"])))
