"""Write a copy of documents or of a repository, with a trigger mark in it."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from countermark.audit.journal import Journal
from countermark.audit.manifest import RECORDS, Manifest, key_check
from countermark.audit.protection import check_places, plan_copies
from countermark.audit.triggers.planting import Planter, trigger_mark
from countermark.errors import CountermarkError
from countermark.files.atomic import check_new, new_folder
from countermark.files.copies import changed_copy
from countermark.files.reading import read_text
from countermark.files.records import texts
from countermark.keys.keyring import Keyring, as_profile
from countermark.keys.profile import Profile
from countermark.keys.secret_files import secret_files

# History and compiled files hold the unmarked code, and other hidden files may hold secrets.
_LEFT_OUT = shutil.ignore_patterns(".*", "__pycache__")

Survey = Callable[[Iterator[str]], Planter]


@dataclass(frozen=True)
class Planting:
    """Of the `documents` read, so many were `changed`. `skipped` ones come with the reason.

    Files that hold a key or the service's state are `withheld`.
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


def triggers_journal(folder: Path, profile: Profile) -> Journal:
    return Journal(folder / RECORDS / "triggers", profile)


def _manifest(profile: Profile, field: str) -> Manifest:
    """It lists no sources, for they would tell the real files from the poison."""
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
    source: Path, draft: Path, survey: Survey, withheld: set[Path]
) -> tuple[Planter, list[str]]:
    """Files of every kind are copied, so that the copy works as the original does."""

    def left_out(folder: str, names: list[str]) -> set[str]:
        return _LEFT_OUT(folder, names) | {it for it in names if Path(folder, it) in withheld}

    if source.is_dir():
        shutil.copytree(source, draft, symlinks=True, ignore=left_out, dirs_exist_ok=True)
    elif withheld:
        raise CountermarkError(f"{source} holds a key or the service's state: take it out")
    else:
        shutil.copy(source, draft)
    modules, skipped = [], []

    def sources() -> Iterator[str]:
        # Writing through a link would change the original.
        for path in sorted(
            it for it in draft.rglob("*.py") if it.is_file() and not it.is_symlink()
        ):
            try:
                text = read_text(path)
            except CountermarkError:
                skipped.append(f"{path.relative_to(draft)}: it is too large, or not UTF-8")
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
    return planter, skipped + [f"{modules[n].relative_to(draft)}: {why}" for n, why in reasons]


def _copy_documents(
    planned: dict[str, Path], others: Iterable[str], draft: Path, field: str, survey: Survey
) -> tuple[Planter, list[str]]:
    planter = survey(texts(planned.values(), field))
    for name, path in planned.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        with (draft / name).open("xb") as file:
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
        return Planter(profile, trigger, documents, share=share)

    with new_folder(folder) as draft:
        if repository:
            paths = _repository_files(source) if source.is_dir() else [source]
            secret = secret_files(paths, profile, keyring)
            planter, skipped = _copy_repository(source, draft, survey, secret)
            withheld = tuple(sorted(map(str, secret)))
        else:
            planned, others, withheld = plan_copies(source, profile, keyring)
            planter, skipped = _copy_documents(planned, others, draft, field, survey)
        added = []
        for name, text in planter.additions():
            # The source may have a notice of its own.
            if not os.path.lexists(draft / name):
                (draft / name).write_bytes(text.encode())
                added.append(name)
        (draft / RECORDS).mkdir()
        triggers_journal(draft, profile).append([asdict(planter.planted)])
        _manifest(profile, field).write(draft)
    return Planting(
        profile.name,
        trigger,
        planter.documents,
        planter.changed,
        tuple(added),
        tuple(skipped),
        withheld,
    )
