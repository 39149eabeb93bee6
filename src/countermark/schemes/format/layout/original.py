"""What the keyring keeps of a marked document: its words, their gaps, and images of its pages."""

import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from countermark.schemes.format.layout.landmarks import Landmarks, landmarks
from countermark.schemes.format.layout.pictures import flattened
from countermark.text.placement import EM_PIXELS, Movable, Page, Spacing


def _packed(**arrays: Any) -> bytes:
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _unpacked(data: bytes) -> dict[str, Any]:
    return dict(np.load(io.BytesIO(data)))


def parts_of(file: Movable) -> Iterator[tuple[str, bytes]]:
    """The name and bytes of each part that `Original` reads."""
    found = []
    for number, page in enumerate(file.pages()):
        image, _ = flattened(page.image)
        # Sixteen greys take half the room, and read as well.
        png = cv2.imencode(".png", image // 16 * 17)[1]
        yield f"page-{number}", _packed(**page._asdict() | {"image": png})
        found.append(landmarks(image, EM_PIXELS))
    yield (
        "landmarks",
        _packed(
            counts=[len(it.points) for it in found],
            points=np.concatenate([np.empty((0, 2)), *(it.points for it in found)], dtype="<f4"),
            codes=np.concatenate([np.empty((0, 4), "<u8"), *(it.codes for it in found)]),
        ),
    )
    words = np.frombuffer(json.dumps(file.spacing.words).encode(), np.uint8)
    yield "words", _packed(words=words, gaps=file.spacing.gaps.astype("<f4"), flows=file.flows)


@dataclass(eq=False, repr=False)
class Original:
    """One marked document. `read` gives a part by its name, when that is first needed."""

    id: str
    read: Callable[[str], bytes]

    @cached_property
    def _words(self) -> dict[str, Any]:
        return _unpacked(self.read("words"))

    @property
    def flows(self) -> bool:
        return bool(self._words["flows"])

    @cached_property
    def spacing(self) -> Spacing:
        return Spacing(json.loads(self._words["words"].tobytes()), self._words["gaps"])

    def landmarks(self) -> list[Landmarks]:
        """Those of each page."""
        stored = _unpacked(self.read("landmarks"))
        ends = np.cumsum(stored["counts"], dtype=int)
        points, codes = (np.split(stored[it], ends)[:-1] for it in ("points", "codes"))
        return list(map(Landmarks, points, codes))

    def page(self, number: int) -> Page:
        stored = _unpacked(self.read(f"page-{number}"))
        stored["image"] = cv2.imdecode(stored["image"], cv2.IMREAD_GRAYSCALE)
        return Page(**stored)
