"""What `detect` tells a person of one file: its verdict, or the marked rows of a table."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from countermark.cli.terminal import complain, one_line, say
from countermark.cli.verdicts import counted, describe, print_shaded
from countermark.detection.result import Detection
from countermark.files.records import Record

MAX_ERRORS_SHOWN = 10
# Fewer chance findings than this, on average, are not worth a remark.
_NOTABLE_CHANCE = 0.01
_UNMARKED = {"not_found": "No mark found", "too_short": "Too short to test"}


@dataclass
class Report:
    path: Path
    # Whether the verdict must say which file it is for.
    named: bool
    alpha: float
    colour: bool
    _rows: Counter[str] = field(default_factory=Counter)

    def add(self, record: Record, found: Detection | None) -> None:
        in_table = record.position is not None
        if in_table:
            self._rows[found.verdict if found else "unread"] += 1
        if not found:
            if not in_table or self._rows["unread"] <= MAX_ERRORS_SHOWN:
                complain(record.error)
        elif found.marked or not in_table:
            if self.colour and found.marked:
                print_shaded(record.text, found)
            place = record.place + (f" (id {record.id})" if record.id else "")
            label = one_line(f"{place}: ") if self.named or in_table else ""
            print(label + describe(found, len(record.text), scan=record.scan is not None))

    def close(self) -> None:
        rows = self._rows
        if (more := rows["unread"] - MAX_ERRORS_SHOWN) > 0:
            complain(f"{self.path}: {counted(more, 'more record')} could not be read")
        if not (tested := rows.total() - rows["unread"]):
            return
        lines = [f"{self.path}: {rows['marked']:,} of {counted(tested, 'record')} marked."]
        lines += [f"{words}: {rows[it]:,}." for it, words in _UNMARKED.items() if rows[it]]
        if rows["marked"] < tested:
            lines.append("This does not show that a person wrote those.")
        if rows["marked"] and (chance := tested * self.alpha) >= _NOTABLE_CHANCE:
            lines.append(
                f"Among so many, chance alone marks up to {chance:.2g} on average. "
                "countermark scan allows for that."
            )
        say(*lines)
