"""Finds which known pages a picture shows, and where: SIFT (Lowe, 2004), and then RANSAC.

Pages are reduced until words are blots. Their pattern is the same in any script, and no key has a
part in it.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from hashlib import shake_128
from typing import NamedTuple

import cv2
import numpy as np

from countermark.kernels.arrays import Floats, Ints, Words
from countermark.kernels.hamming import nearest
from countermark.text.extracted import Gray

# The size of type at which landmarks are taken, in pixels.
_EM = 6
_MOST_ON_A_PAGE, _MOST_IN_A_PICTURE = 2000, 1500
_MOST_PIXELS = 1_500_000
# This many of a picture's landmarks each vote for this many of the known ones.
_VOTERS, _VOTES = 400, 6
# Pages with the most votes are tried until this many have failed.
_FAILURES = 6
_LEAST_INLIERS = 9
# Lowe's ratio test: a match is clear if it is this much nearer than the next.
_CLEAR = 0.88
_BITS = 256


class Landmarks(NamedTuple):
    """`points` [landmarks, 2] are in the image's pixels. `codes` [landmarks, 4] describe them."""

    points: Floats
    codes: Words


class Placement(NamedTuple):
    """`homography` takes a point of known page number `page` to the picture."""

    page: int
    homography: Floats


@cache
def _planes() -> Floats:
    """[128, bits]: fixed directions, on whose sides a descriptor lies (Charikar, 2002)."""
    bits = np.unpackbits(np.frombuffer(shake_128(b"landmarks").digest(16 * _BITS), np.uint8))
    planes = bits.reshape(4, 4, 8, _BITS).astype(np.float64)
    # Lines of print give every descriptor the same share of each orientation.
    return np.asarray((planes - planes.mean(axis=(0, 1))).reshape(128, _BITS))


def landmarks(image: Gray, em: float, most: int = _MOST_ON_A_PAGE) -> Landmarks:
    """The strongest landmarks first. `em` is about the size of the image's type, in pixels."""
    scale = min(_EM / em, (_MOST_PIXELS / image.size) ** 0.5)
    height, width = (max(round(side * scale), 1) for side in image.shape)
    small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    found, descriptors = cv2.SIFT.create(most, contrastThreshold=0.02).detectAndCompute(small, None)
    if len(found) == 0:
        return Landmarks(np.empty((0, 2)), np.empty((0, _BITS // 64), np.uint64))
    order = np.argsort([-it.response * it.size for it in found], kind="stable")
    points = (np.array([it.pt for it in found]) + 0.25) * image.shape[::-1] / (width, height) - 0.5
    codes = np.packbits(np.sqrt(descriptors) @ _planes() > 0, axis=1).view("<u8")
    return Landmarks(points[order], codes[order])


def picture_landmarks(picture: Gray, em: float) -> Landmarks:
    return landmarks(picture, em, _MOST_IN_A_PICTURE)


class Atlas:
    """The landmarks of many pages."""

    def __init__(self, pages: Sequence[Landmarks]) -> None:
        self._pages = pages
        self._codes = np.concatenate([it.codes for it in pages])
        self._owners = np.repeat(np.arange(len(pages)), [len(it.codes) for it in pages])

    def placements(self, seen: Landmarks) -> Iterator[Placement]:
        """The pages that the picture may show, the likeliest first."""
        failures = 0
        for page in self._ranked(seen).tolist():
            if (homography := _homography(self._pages[page], seen)) is not None:
                yield Placement(page, homography)
            elif (failures := failures + 1) == _FAILURES:
                return

    def _ranked(self, seen: Landmarks) -> Ints:
        if len(self._codes) <= _VOTES:
            return np.empty(0, np.int64)
        found, distances = nearest(seen.codes[:_VOTERS], self._codes, _VOTES + 1)
        # A match counts by how far it stands out. Pages that are alike tie, and each gets a little.
        weights = (distances[:, -1:] - distances + 1.0) ** 2
        votes = np.bincount(self._owners[found].ravel(), weights.ravel())
        return np.argsort(-votes, kind="stable")[: np.count_nonzero(votes)]


def _homography(page: Landmarks, seen: Landmarks) -> Floats | None:
    if min(len(page.codes), len(seen.codes)) < _LEAST_INLIERS:
        return None
    found, distances = nearest(seen.codes, page.codes, 2)
    ratios = (distances[:, 0] + 1) / (distances[:, 1] + 1)
    # One match for each place on the page, and the clearest first, as PROSAC wants them.
    order = np.argsort(ratios, kind="stable")[: np.count_nonzero(ratios < _CLEAR)]
    firsts = np.unique(page.points[found[order, 0]].round(), axis=0, return_index=True)[1]
    order = order[np.sort(firsts)]
    there, here = seen.points[order], page.points[found[order, 0]]
    if len(here) < _LEAST_INLIERS:
        return None
    inverse, inliers = cv2.findHomography(there, here, cv2.USAC_PROSAC, 4.0, maxIters=2000)
    if inverse is None or inliers.sum() < _LEAST_INLIERS or np.linalg.cond(inverse) > 1e12:
        return None
    homography = np.linalg.inv(inverse)
    # With this sign, what lies before the camera has a positive depth.
    return np.asarray(homography / (homography[2] @ (*here[inliers.argmax()], 1)), np.float64)
