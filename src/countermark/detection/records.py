"""Detection on a file's documents: the one path of `detect`, `scan`, Python and the service."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from countermark.detection.detector import Detector, Keys
from countermark.detection.result import Detection
from countermark.errors import InputError
from countermark.files import ocr
from countermark.files.records import Item, Record, files, items, read
from countermark.files.unpacking import Source

BATCH_CHARACTERS, BATCH_RECORDS = 500_000, 1000


class Examined(NamedTuple):
    """A document of a file, with its detection. That is None if `record.error` is set."""

    record: Record
    detection: Detection | None

    def to_dict(self) -> dict[str, Any]:
        """The row that `detect --json` and `scan` write."""
        record, found = self
        place = {"file": record.file, "position": record.position, "id": record.id}
        if record.part:
            place["part"] = record.part
        if record.row:
            place |= {"row": record.row, "sheet": record.sheet}
        return place | (found.to_dict() if found else {"verdict": None, "error": record.error})


def batches(listed: Iterable[Item]) -> Iterator[list[Item]]:
    """The items in order, in batches of bounded size."""
    batch, size = [], 0
    for item in listed:
        batch.append(item)
        # A Word file may hold many times its size in text.
        size += 10 * item.size if isinstance(item, Source) else len(item.text)
        if size >= BATCH_CHARACTERS or len(batch) >= BATCH_RECORDS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def examined(detector: Detector, records: list[Record], *, shades: bool = False) -> list[Examined]:
    """Each record with its detection. One that the detector refuses gets an error instead.

    A fault of the keys or the model is no `InputError`, and ends the search.
    """
    if detector.reads_pages:
        # A scan is a document after all.
        records = [
            it if it.scan is None else replace(it, text=it.scan, error=None) for it in records
        ]
    try:
        found = iter(
            detector.detect_many((it.text for it in records if not it.error), shades=shades)
        )
        return [Examined(it, None if it.error else next(found)) for it in records]
    except InputError as error:
        if len(records) > 1:
            return [it for record in records for it in examined(detector, [record], shades=shades)]
        return [
            Examined(replace(it, text="", error=f"{it.place}: {error}"), None) for it in records
        ]


def examine_items(
    detector: Detector, batch: list[Item], field: str | None, *, shades: bool = False
) -> list[Examined]:
    """Read some items, as far as the detector's keys need them, and examine them."""
    with ocr.only_if(detector.needs_ocr):
        records = [read(item, field) for item in batch]
    return examined(detector, records, shades=shades)


def examine_file(
    detector: Detector, file: Path | Source, field: str | None, *, shades: bool = False
) -> Iterator[Examined]:
    """Each document of one file in order, with a few batches in memory at a time."""
    for batch in batches(items(file, field)):
        yield from examine_items(detector, batch, field, shades=shades)


def detect_file(
    path: str | Path, keys: Keys | Detector = None, *, field: str | None = None
) -> list[Examined]:
    """What `countermark detect` finds in each document of a file or folder.

    Pass a `Detector` as `keys` to set its options. Raises `InputError` if nothing can be read.
    """
    detector = keys if isinstance(keys, Detector) else Detector(keys)
    found = [it for file in files([Path(path)]) for it in examine_file(detector, file, field)]
    if not any(it.detection for it in found):
        raise InputError(found[0].record.error if found else f"{path} holds no documents")
    return found
