"""Measures how far each word of a picture stands from its place in the unmarked page.

The picture is laid over the page, each word is found by correlation, and whatever is smooth in
their displacements is put down to the lens and the paper. No key has a part in any of it.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from countermark.kernels.arrays import Floats, Ints
from countermark.text.extracted import Gray
from countermark.text.placement import EM_PIXELS, Page

_Image = NDArray[np.float32]

# How far from its place a word is looked for in each round, in pixels of the page.
_REACHES = (6, 4, 3)
# The correlation with the original from which a word counts as seen.
_SEEN = 0.75
_LEAST_WORDS = 12
# While the picture is being fitted, at most this many words are looked for.
_PROBES = 300
_BLUR = 0.8
# The distance over which paper bends, in pixels, and its effect beside a word's own shift.
_BEND_LENGTH, _BEND_VARIANCE = 10.0 * EM_PIXELS, 1.0
_MOST_AT_ONCE = 1200


class Shifts(NamedTuple):
    """The words that were seen, and how many steps forward each seems to have moved."""

    numbers: Ints
    steps: Floats


def flattened(picture: Gray) -> tuple[Gray, float]:
    """The picture as dark print on even white, and a guess at the size of its type, in pixels."""
    window = min(max(picture.shape) // 60 * 2 + 15, 99)
    paper = cv2.medianBlur(picture, window)
    lighter, darker = cv2.subtract(picture, paper), cv2.subtract(paper, picture)
    dark_print = cv2.norm(darker) >= cv2.norm(lighter)
    ink, room = (darker, paper) if dark_print else (lighter, 255 - paper)
    # On a dark ground there is no print to read, and its noise must not grow.
    ink = cv2.divide(ink, np.maximum(room, 96), scale=255)
    _, black = cv2.threshold(ink, 0, 1, cv2.THRESH_OTSU)
    boxes = cv2.connectedComponentsWithStats(black)[2][1:]
    sides = boxes[:, 2:4].min(axis=1)
    sides = sides[sides >= 3]
    em = 2.0 * float(np.median(sides)) if len(sides) else EM_PIXELS
    return np.asarray(255 - ink, np.uint8), em


def shifts(picture: Gray, page: Page, homography: Floats, *, flows: bool) -> Shifts | None:
    """None unless the picture shows this page, about where `homography` puts it.

    If the text `flows`, each line may also be displaced as a whole.
    """
    original = _blurred(page.image.astype(np.float32), _BLUR)
    centres = (page.boxes[:, :2] + page.boxes[:, 2:]) / 2
    for reach in _REACHES:
        words = _in_view(page, homography, picture.shape)
        if len(words) < _LEAST_WORDS:
            return None
        overlay = _overlay(picture, homography, centres[words], original.shape)
        if reach != _REACHES[-1]:
            words = words[:: len(words) // _PROBES + 1]
        moves, likeness = _located(overlay, original, page.boxes[words], reach)
        seen = likeness > _SEEN
        if seen.sum() < _LEAST_WORDS:
            return None
        words, moves = words[seen], moves[seen]
        if reach != _REACHES[-1]:
            places = centres[words]
            correction, _ = cv2.findHomography(places, places + moves, cv2.RANSAC, 2.0)
            if correction is None:
                return None
            homography = homography @ correction
    own = _without_trend(centres[words], moves[:, 0], flows)
    return Shifts(page.numbers[words], own / page.steps[words])


def _blurred(image: Any, deviation: float) -> _Image:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), deviation), np.float32)


def _projected(points: Floats, homography: Floats) -> Floats:
    """NaN for a point behind the camera."""
    rays = points @ homography[:, :2].T + homography[:, 2]
    return np.asarray(rays[:, :2] / np.where(rays[:, 2:] > 1e-9, rays[:, 2:], np.nan))


def _in_view(page: Page, homography: Floats, shape: tuple[int, ...]) -> Ints:
    """The words whose middles are in the picture, and that lie well inside the page."""
    points = _projected((page.boxes[:, :2] + page.boxes[:, 2:]) / 2, homography)
    starts, ends, margin = page.boxes[:, :2], page.boxes[:, 2:], max(_REACHES) + 1
    inside = (starts > margin) & (ends < np.array(page.image.shape[::-1]) - margin)
    inside &= (points >= 0) & (points < shape[::-1]) & (ends - starts > 2)
    return np.flatnonzero(inside.all(axis=1))


def _overlay(picture: Gray, homography: Floats, places: Floats, shape: tuple[int, ...]) -> _Image:
    """The picture in the page's own pixels."""
    middle = places[len(places) // 2]
    sides = np.diff(_projected(middle + np.array([(1, 0), (0, 0), (0, 1)]), homography), axis=0)
    zoom = float(np.nan_to_num(np.linalg.norm(sides, axis=1).min()))
    source = picture.astype(np.float32)
    if zoom > 1.2:
        source = _blurred(source, min(0.4 * zoom, 8))
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    laid = cv2.warpPerspective(source, homography, shape[::-1], flags=flags, borderValue=[255])
    return _blurred(laid, _BLUR * 0.75)


def _located(overlay: _Image, original: _Image, boxes: Floats, reach: int) -> tuple[Floats, Floats]:
    """[words, 2]: how far right and down each word is, and [words]: how like the original."""
    moves, likeness = np.zeros((len(boxes), 2)), np.zeros(len(boxes))
    for at, (left, top, right, bottom) in enumerate(boxes.round().astype(int).tolist()):
        word = original[top:bottom, left:right]
        if np.ptp(word) < 24:
            continue
        around = overlay[top - reach : bottom + reach, left - reach : right + reach]
        scores = cv2.matchTemplate(around, word, cv2.TM_CCOEFF_NORMED)
        _, best, _, (x, y) = cv2.minMaxLoc(scores)
        if 0 < x < 2 * reach and 0 < y < 2 * reach:
            across, down = _vertex(*scores[y, x - 1 : x + 2]), _vertex(*scores[y - 1 : y + 2, x])
            moves[at], likeness[at] = (x - reach + across, y - reach + down), best
    return moves, likeness


def _vertex(before: float, peak: float, after: float) -> float:
    """Where the parabola through three evenly spaced values is highest, from the middle one."""
    return (after - before) / (2 * (2 * peak - before - after) + 1e-9)


def _without_trend(places: Floats, moves: Floats, flows: bool) -> Floats:
    """Each move less what the other words predict for it, by a Gaussian process."""
    if len(moves) > _MOST_AT_ONCE:
        own = np.empty(len(moves))
        for half in np.array_split(places[:, 1].argsort(kind="stable"), 2):
            own[half] = _without_trend(places[half], moves[half], flows)
        return own
    x, y = (np.subtract.outer(it, it) for it in places.T)
    covariance = _BEND_VARIANCE * np.exp(-(x**2 + y**2) / (2 * _BEND_LENGTH**2))
    if flows:
        covariance += (np.abs(y) < EM_PIXELS / 3) * np.exp(-((x / (3 * _BEND_LENGTH)) ** 2))
    precision = np.linalg.inv(covariance + np.eye(len(moves)))
    return np.asarray(precision @ moves / precision.diagonal())
