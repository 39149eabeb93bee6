"""A record's detection, and the row that `detect --json` and `scan` write for it."""

from dataclasses import replace
from typing import Any

from countermark.detection.detector import Detector
from countermark.detection.result import Detection
from countermark.text.records import Record


def detect_record(detector: Detector, record: Record, *, shades: bool = False) -> Detection:
    found = detector.detect(record.text, shades=shades)
    if not record.extracted or found.intact is not False:
        return found
    # The seal may have been broken by the format and not by an edit.
    spans = tuple(replace(span, intact=span.intact or None) for span in found.spans)
    return replace(found, intact=None, spans=spans)


def row(record: Record, found: Detection | None) -> dict[str, Any]:
    """Without a detection, the row holds the record's error and no verdict."""
    place = {"file": record.file, "position": record.position, "id": record.id}
    return place | (found.to_dict() if found else {"verdict": None, "error": record.error})
