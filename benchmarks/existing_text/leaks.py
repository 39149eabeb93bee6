"""Pictures of a marked PDF, drawn by Poppler, which Countermark itself does not use."""

import html
import re
import subprocess
from typing import NamedTuple

import cv2
import numpy as np

from countermark.files.formats import format_named
from countermark.files.spacing.layouts import layouts_of
from countermark.text.extracted import Extracted

# A Chinese or Japanese word is counted as this many characters.
CHARACTERS_IN_A_WORD = 1.6
_WORD = re.compile(r'<word xMin="(.*?)" yMin="(.*?)" xMax="(.*?)" yMax="(.*?)">(.*?)</word>')
_UNSPACED = re.compile("[\u3040-\u30ff\u4e00-\u9fff]")


class Passage(NamedTuple):
    """A page from 1, and a box on it in points."""

    page: int
    box: np.ndarray


def poppler(program, data, *options):
    output = ["-"] * (program == "pdftotext")
    command = [program, *map(str, options), "-", *output]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout


def passages(data, words, count, rng):
    """Up to `count` boxes of about so many words each, by Poppler's count, from random pages."""
    pages = poppler("pdftotext", data, "-bbox", "-cropbox").decode().split("<page ")[1:]
    found = []
    for number in rng.integers(len(pages), size=40 * count).tolist():
        rows = [it for it in _WORD.findall(pages[number]) if re.search(r"\w", html.unescape(it[4]))]
        sizes = np.array([len(_UNSPACED.findall(it[4])) / CHARACTERS_IN_A_WORD for it in rows])
        if (sizes := sizes.clip(1)).sum() < words:
            continue
        boxes = np.array([it[:4] for it in rows], float)
        first = rng.integers(np.count_nonzero(sizes[::-1].cumsum() >= words))
        run = boxes[first : first + sizes[first:].cumsum().searchsorted(words) + 1]
        box = np.array([*run[:, :2].min(axis=0), *run[:, 2:].max(axis=0)])
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        # A run that goes on in the next column would take in far more words.
        if sizes[((centres > box[:2]) & (centres < box[2:])).all(axis=1)].sum() <= 1.15 * words:
            found.append(Passage(number + 1, box))
        if len(found) == count:
            break
    return found


def drawn(data, page, dpi, box=None):
    """A page, or a box of it with 3 points around."""
    options = "-f", page, "-l", page, "-r", dpi, "-gray", "-cropbox"
    image = cv2.imdecode(np.frombuffer(poppler("pdftoppm", data, *options), np.uint8), 0)
    if box is None:
        return image
    left, top, right, bottom = ((box + np.array([-3, -3, 3, 3])) * dpi / 72).clip(0).astype(int)
    return image[top:bottom, left:right]


def surrounded(image, margin=150):
    return cv2.copyMakeBorder(image, *[margin] * 4, cv2.BORDER_CONSTANT, value=35)


def rotated(image, degrees):
    side = int(np.hypot(*image.shape))
    matrix = cv2.getRotationMatrix2D(np.array(image.shape[::-1]) / 2, degrees, 1)
    matrix[:, 2] += (side - np.array(image.shape[::-1])) / 2
    return cv2.warpAffine(image, matrix, (side, side), flags=cv2.INTER_CUBIC, borderValue=255)


def stamped(image):
    """With a dark stamp across half of its width."""
    height, width = image.shape
    stamp, size = np.zeros_like(image), width / 420
    cv2.putText(stamp, "CONFIDENTIAL", (width // 4, height // 2), 0, size, 255, int(2 * size) + 1)
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), 10, 1)
    return (image * (1 - cv2.warpAffine(stamp, turn, (width, height)) / 400)).astype(np.uint8)


def photographed(image, rng, zoom=0.65):
    """Bent, askew and unevenly lit on a dark desk, and then blurred and noisy."""
    height, width = image.shape
    y, x = np.mgrid[:height, :width].astype(np.float32)
    bend = np.sin(x / 500 + rng.uniform(0, 7)).astype(np.float32)
    image = cv2.remap(image, x + 1.5 * bend, y + 3 * bend, cv2.INTER_LINEAR, borderValue=255)
    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], float)
    angle = np.radians(rng.uniform(-12, 12))
    turn = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
    seen = (corners + rng.uniform(-0.05, 0.05, (4, 2)) * (width, height)) @ turn * zoom
    seen += 60 - seen.min(axis=0)
    size = (seen.max(axis=0) + 60).astype(int)
    view = cv2.getPerspectiveTransform(np.float32(corners), np.float32(seen))
    sharp = cv2.GaussianBlur(image, (0, 0), 0.4 / zoom)
    photo = cv2.warpPerspective(40 + 0.75 * sharp, view, size, borderValue=45)
    light = cv2.resize(rng.uniform(0.6, 1.05, (3, 3)), size, interpolation=cv2.INTER_CUBIC)
    photo = cv2.GaussianBlur(photo * light, (0, 0), 0.8) + rng.normal(0, 5, photo.shape)
    return photo.clip(0, 255).astype(np.uint8)


def jpeg(image, quality=75):
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def unrecognised(name, data):
    """A file as `detect` takes it, but without the OCR that only other schemes need."""
    text = Extracted(name)
    text.layouts = layouts_of(name, data, format_named(name))
    return text
