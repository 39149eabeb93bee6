"""`plant`: write a copy of documents or of a repository with a trigger mark in it."""

import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from countermark.audit.protection import check_places, plan_copies
from countermark.audit.records import RECORDS, Manifest, key_check, triggers_journal
from countermark.audit.triggers.base import Cue, KeyedPrng, TriggerMark
from countermark.audit.triggers.codemark import CodeMark
from countermark.audit.triggers.coprotector import Targeted, Untargeted
from countermark.audit.triggers.textmarker import TextMarker
from countermark.errors import CountermarkError, InputError
from countermark.files.atomic import check_new, new_folder
from countermark.files.copies import changed_copy, originals
from countermark.files.reading import read_text
from countermark.keys.keyring import Keyring, as_profile
from countermark.keys.profile import Profile
from countermark.keys.secret_files import secret_files

TRIGGERS: dict[str, type[TriggerMark]] = {
    mark.name: mark for mark in (TextMarker, CodeMark, Targeted, Untargeted)
}


def trigger_mark(name: str) -> type[TriggerMark]:
    if name not in TRIGGERS:
        raise CountermarkError(f"there is no trigger mark {name!r}: choose {', '.join(TRIGGERS)}")
    return TRIGGERS[name]


@dataclass(frozen=True)
class Planted:
    """The stored record of a trigger mark. It holds no target, as those follow from the key."""

    trigger: str
    salt: str
    cues: tuple[Cue, ...] = ()
    format: Literal[1] = 1


@dataclass
class Planter:
    """A trigger mark that has surveyed a collection. `mark` takes the same documents, in order.

    `skipped` gives the reason, by document number, for each that is left as it is.
    """

    _mark: TriggerMark
    planted: Planted
    documents: int
    skipped: dict[int, str]
    changed: int = 0

    @classmethod
    def survey(
        cls, profile: Profile, trigger: str, texts: Iterable[str], *, share: float | None = None
    ) -> Self:
        """Read the collection once, and decide what to plant."""
        if share is not None and not 0 < share <= 1:
            raise CountermarkError("the share must be above 0 and at most 1")
        mark, documents, skipped = trigger_mark(trigger)(share), 0, {}
        # The salt depends on the texts. So code that this key marked before gets new targets, and
        # the questions that quote it cannot show them.
        digest = hashlib.sha256(trigger.encode())
        for text in texts:
            digest.update(hashlib.sha256(text.encode()).digest())
            try:
                mark.survey(text)
            except CountermarkError as error:
                skipped[documents] = str(error)
            documents += 1
        salt = digest.hexdigest()
        prng = KeyedPrng(profile, salt)
        try:
            cues = mark.plan(prng)
        except InputError as error:
            reasons = Counter(skipped.values()).items()
            notes = (f". Passed over {count} of {documents}: {why}" for why, count in reasons)
            raise InputError(f"{error}{''.join(notes)}") from None
        return cls(mark, Planted(trigger, salt, cues), documents, skipped)

    def mark(self, text: str) -> str:
        marked = self._mark.mark(text)
        self.changed += marked != text
        return marked

    def additions(self) -> Iterator[tuple[str, str]]:
        return self._mark.additions()


# Writing the copy.

# History and compiled files hold the unmarked code, and other hidden files may hold secrets.
_LEFT_OUT = shutil.ignore_patterns(".*", "__pycache__")

Survey = Callable[[Iterator[str]], Planter]


@dataclass(frozen=True)
class Planting:
    """What `plant` did: how many `documents` it read and `changed`, and which files it `added`.

    `skipped` ones come with the reason. Files that hold a key or the service's state are
    `withheld`.
    """

    key: str
    trigger: str
    documents: int
    changed: int
    added: tuple[str, ...]
    skipped: tuple[str, ...]
    withheld: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def _manifest(profile: Profile, field: str) -> Manifest:
    """A planted folder's manifest. It lists no sources, which would tell real files from poison."""
    no_rewording: dict[str, Any] = {"model": "", "encoder": "", "temperature": 0, "similarity": 0}
    return Manifest(
        profile.name,
        key_check(profile),
        field=field,
        benchmark=False,
        sources={},
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        planted=True,
        **no_rewording,
    )


def _repository_files(folder: Path) -> Iterator[Path]:
    """The files and links that a copy would have."""
    names = [path.name for path in folder.iterdir()]
    for path in (folder / name for name in set(names) - _LEFT_OUT(folder, names)):
        yield from _repository_files(path) if path.is_dir() and not path.is_symlink() else [path]


def _copy_repository(
    source: Path, staging: Path, survey: Survey, withheld: set[Path]
) -> tuple[Planter, list[str]]:
    """Copy files of every kind, and mark the Python ones. Also returns what was skipped."""

    def left_out(folder: str, names: list[str]) -> set[str]:
        return _LEFT_OUT(folder, names) | {it for it in names if Path(folder, it) in withheld}

    if source.is_dir():
        shutil.copytree(source, staging, symlinks=True, ignore=left_out, dirs_exist_ok=True)
    elif withheld:
        raise InputError(f"{source} holds a key or the service's state: take it out")
    else:
        shutil.copy(source, staging)
    modules, skipped = [], []

    def sources() -> Iterator[str]:
        # Writing through a link would change the original.
        for path in sorted(
            it for it in staging.rglob("*.py") if it.is_file() and not it.is_symlink()
        ):
            try:
                text = read_text(path)
            except CountermarkError:
                skipped.append(f"{path.relative_to(staging)}: it is too large, or not UTF-8")
            else:
                modules.append(path)
                yield text

    planter = survey(sources())
    for path in modules:
        if (marked := planter.mark(text := read_text(path))) != text:
            mode = path.stat().st_mode
            path.unlink()
            path.write_bytes(marked.encode())
            path.chmod(mode)
    reasons = planter.skipped.items()
    return planter, skipped + [f"{modules[n].relative_to(staging)}: {why}" for n, why in reasons]


def _copy_documents(
    planned: dict[str, Path], others: Iterable[str], staging: Path, field: str, survey: Survey
) -> tuple[Planter, list[str]]:
    """Write each planned copy with the mark in it. Also returns what was skipped, and why."""
    planter = survey(originals(planned.values(), field))
    for name, path in planned.items():
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        with (staging / name).open("xb") as file:
            file.writelines(changed_copy(path, field, planter.mark))
    skipped = [f"{path}: left out, as protect does not read this kind of file" for path in others]
    return planter, skipped + [f"document {n + 1}: {why}" for n, why in planter.skipped.items()]


def plant(
    profile: Profile | str,
    source: str | Path,
    folder: str | Path,
    trigger: str,
    *,
    field: str = "text",
    share: float | None = None,
    keyring: Keyring | None = None,
) -> Planting:
    """Copy a file or a folder to a new `folder`, with one of the `TRIGGERS` planted in it.

    `share` is that of the paragraphs to mark, or the number of poisoned functions to each real one.
    `keyring` names more keys whose secret files to withhold, besides the default keyring's.
    """
    profile, source, folder = as_profile(profile), Path(source), Path(folder)
    modules = source.suffix == ".py" or (source.is_dir() and any(source.rglob("*.py")))
    repository = trigger_mark(trigger).reads_python and modules
    check_places(source, folder)
    check_new(folder)

    def survey(documents: Iterator[str]) -> Planter:
        return Planter.survey(profile, trigger, documents, share=share)

    with new_folder(folder) as staging:
        if repository:
            paths = _repository_files(source) if source.is_dir() else [source]
            secret = secret_files(paths, profile, keyring)
            planter, skipped = _copy_repository(source, staging, survey, secret)
            withheld = tuple(sorted(map(str, secret)))
        else:
            planned, others, withheld = plan_copies(source, profile, keyring)
            planter, skipped = _copy_documents(planned, others, staging, field, survey)
        added = []
        for name, text in planter.additions():
            # The source may have a notice of its own.
            if not os.path.lexists(staging / name):
                (staging / name).write_bytes(text.encode())
                added.append(name)
        (staging / RECORDS).mkdir()
        triggers_journal(staging, profile).append([asdict(planter.planted)])
        _manifest(profile, field).write(staging)
    return Planting(
        profile.name,
        trigger,
        planter.documents,
        planter.changed,
        tuple(added),
        tuple(skipped),
        withheld,
    )
