"""A record's detection, and the row that `detect --json` and `scan` write for it."""

import json
from dataclasses import replace
from typing import Any

from countermark.detection.detector import Detector
from countermark.detection.result import Detection
from countermark.errors import CountermarkError
from countermark.files.records import Record

Examined = tuple[Record, Detection | None]


def _readable(detector: Detector, record: Record) -> Record:
    """A scan is a document after all, if a key reads pages."""
    if record.scan is None or not detector.reads_pages:
        return record
    return replace(record, text=record.scan, error=None)


def detect_record(detector: Detector, record: Record, *, shades: bool = False) -> Detection:
    return detector.detect(record.text, shades=shades)


def row(record: Record, found: Detection | None) -> dict[str, Any]:
    """Without a detection, the row holds the record's error and no verdict."""
    place = {"file": record.file, "position": record.position, "id": record.id}
    if record.row:
        place |= {"row": record.row, "sheet": record.sheet}
    return place | (found.to_dict() if found else {"verdict": None, "error": record.error})


def _examined_alone(detector: Detector, record: Record, shades: bool) -> Examined:
    try:
        return record, None if record.error else detect_record(detector, record, shades=shades)
    except CountermarkError as error:
        return replace(record, error=f"{record.place}: {error}"), None


def examined(detector: Detector, records: list[Record], *, shades: bool = False) -> list[Examined]:
    """A record that the detector refuses gets an error and no detection, like an unread one."""
    records = [_readable(detector, record) for record in records]
    try:
        texts = (it.text for it in records if not it.error)
        found = iter(detector.detect_many(texts, shades=shades))
        return [(it, None if it.error else next(found)) for it in records]
    except CountermarkError:
        # A fault of the keys shows on any text, and ends the search.
        detector.detect("This sentence is here to be tested. So is this one, which follows it.")
        return [_examined_alone(detector, record, shades) for record in records]


def json_lines(detector: Detector, records: list[Record]) -> bytes:
    return "".join([json.dumps(row(*it)) + "\n" for it in examined(detector, records)]).encode()
