"""Measures a page's image, with no key: its lines, their shifts, and the gaps between words.

Measures are in pixels, to a fraction of one. `x` and `y` are the image's axes. `along` and `down`
are the text's, once the skew is undone.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from countermark.kernels.arrays import Floats, Ints
from countermark.text.extracted import Gray
from countermark.text.frozen import grid
from countermark.text.frozen.grid import Line

MOST_SKEW_DEGREES = 5
# A pixel is ink if it is this much darker than the paper: as a share of full ink, and in standard
# deviations of the paper's noise.
_FAINTEST, _LEAST_DEVIATIONS = 0.2, 3.5
# In levels of gray. Stronger noise would hide the thin strokes, so it is smoothed first.
_MOST_NOISE = 16
# Text darkens about a tenth of a page. Far more is a picture.
_MOST_INK = 0.3
# Bins per pixel, in a line's projection profile.
_FINE = 8
# From the top of "l" to the foot of "p", as a share of the pitch.
_LINE_HEIGHT = 0.72


def lines_in(page: Gray) -> list[Line]:
    """The lines of a page of dark text in one column, skewed by `MOST_SKEW_DEGREES` at most."""
    x, y, ink = _ink(page)
    if not len(ink):
        return []
    angle = _skew(x, y, ink)
    along, down = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    order = down.argsort()
    along, down, ink = along[order], down[order] - down.min(), ink[order]
    bands, height = _bands(down)
    baselines = np.array([_baseline(down[a:b], ink[a:b]) for a, b in bands])
    rows, pitch = _rows(baselines, height / _LINE_HEIGHT)
    return [
        Line(row, baseline, float(np.ptp(along[a:b])), _gaps(along[a:b], ink[a:b], pitch))
        for row, baseline, (a, b) in zip(rows.tolist(), baselines.tolist(), bands, strict=True)
    ]


def _ink(page: Gray) -> tuple[Floats, Floats, Floats]:
    """The x, y and coverage, from 0 to 1, of each pixel of text."""
    page = page.copy()
    paper, noise = _paper(page)
    _clear_border(page, int(paper))
    if noise > _MOST_NOISE:
        page = _smoothed(_smoothed(page).T).T
        paper, noise = _paper(page)
    counts = np.bincount(page[::2].ravel()).cumsum()
    contrast = max(paper - float(counts.searchsorted(200)), 1.0)
    faintest = max(_FAINTEST * contrast, _LEAST_DEVIATIONS * noise, 16)
    dark = np.pad(page < paper - min(faintest, max(contrast / 2, 16)), 2)
    y, x = np.divmod(places := np.flatnonzero(dark), dark.shape[1])
    if len(places) > _MOST_INK * page.size:
        return np.empty(0), np.empty(0), np.empty(0)
    near = np.zeros(len(places), np.uint8)
    for down, along in product(range(-2, 3), repeat=2):
        near += dark.take(places + down * dark.shape[1] + along)
    # A speck has fewer neighbours than any stroke.
    y, x = y[near > 3] - 2, x[near > 3] - 2
    return x.astype(float), y.astype(float), np.minimum((paper - page[y, x]) / contrast, 1)


def _paper(page: Gray) -> tuple[float, float]:
    """The paper's gray level and its standard deviation, from the median and lower quartile."""
    low, middle = np.percentile(page[::5, ::5], [25, 50]).tolist()
    return middle, 1.5 * (middle - low)


def _smoothed(page: Gray) -> Gray:
    wide = np.pad(page.astype(np.uint16), ((1, 1), (0, 0)), mode="edge")
    return ((wide[:-2] + 2 * wide[1:-1] + wide[2:]) // 4).astype(np.uint8)


def _clear_border(page: Gray, paper: int) -> None:
    """Paint over the dark that a scanner's lid, or a rotation, leaves around the sheet."""
    dark = page < paper / 2
    sides = (lambda it: it, np.fliplr, np.transpose, lambda it: np.fliplr(it.T))
    for side in sides:
        for row in np.flatnonzero(side(dark)[:, 0]).tolist():
            light = np.flatnonzero(~side(dark)[row])
            # With the blur along its edge.
            depth = (light[0] if len(light) else len(side(dark)[row])) + 4
            side(page)[max(row - 4, 0) : row + 5, :depth] = paper


def _profile(down: Floats, ink: Floats, bins: int) -> Floats:
    """The projection profile: ink by depth, in `bins` bins per pixel, blurred over about one."""
    sums = np.bincount(((down - down.min()) * bins + 0.5).astype(np.intp), ink)
    bell = np.exp(-0.5 * np.linspace(-4, 4, 6 * bins + 1) ** 2)
    return np.convolve(sums, bell).astype(float, copy=False)


def _skew(x: Floats, y: Floats, ink: Floats) -> float:
    """The skew in radians: the angle with the sharpest profile, by ever finer searches."""

    def sharpness(angle: float, every: int) -> float:
        down = y[::every] * np.cos(angle) - x[::every] * np.sin(angle)
        return float(np.square(np.diff(_profile(down, ink[::every], 4))).sum())

    best = 0.0
    for reach, count, points in ((MOST_SKEW_DEGREES, 101, 1e4), (0.1, 11, 4e4), (0.02, 5, 4e4)):
        angles = best + np.radians(np.linspace(-reach, reach, count))
        best = angles[np.argmax([sharpness(it, 1 + int(len(ink) / points)) for it in angles])]
    return best


def _bands(down: Floats) -> tuple[list[tuple[int, int]], float]:
    """Each line as an index range of the pixels, sorted by depth, and a line's usual height."""
    cuts = np.flatnonzero(np.diff(down) > 1.5) + 1
    starts, ends = np.append(0, cuts), np.append(cuts, len(down))
    heights = down[ends - 1] - down[starts] + 1
    usual = float(np.median(heights.repeat(ends - starts)))
    # Not dots, accents, rules or dirt.
    lines = (heights > 0.4 * usual) & (ends - starts > usual)
    return list(zip(starts[lines].tolist(), ends[lines].tolist(), strict=True)), usual


def _baseline(down: Floats, ink: Floats) -> float:
    """The depth of a line's baseline, where its profile falls most steeply."""
    return float(down[0] + np.diff(_profile(down, ink, _FINE)).argmin() / _FINE)


def _rows(baselines: Floats, rough_pitch: float) -> tuple[Ints, float]:
    """Each line's row number, counting blank rows, and the distance between rows."""
    steps = np.diff(baselines)
    if not len(steps):
        return np.zeros(len(baselines), np.int64), rough_pitch
    short = np.percentile(steps, 20)
    spans = np.maximum(np.rint(steps * max(round(short / rough_pitch), 1) / short), 1)
    return np.append(0, spans.cumsum()).astype(np.int64), float(np.median(steps / spans))


def _gaps(along: Floats, ink: Floats, pitch: float) -> tuple[float, ...]:
    """The widths of the gaps between one line's words, from ink to ink."""
    order = along.argsort()
    along, ink = along[order], ink[order]
    # A faint pixel is only partly covered, so the edge lies that much further in.
    rights = np.maximum.accumulate(along + ink)
    lefts = np.minimum.accumulate((along - ink)[::-1])[::-1]
    blanks = lefts[1:] - rights[:-1] + 1
    usual = grid.WORD_GAP / grid.PITCH * pitch
    blanks = blanks[blanks > 0.72 * usual]
    # Gaps well below the line's median are inside a word, as in "11" or "e.g.".
    return tuple(blanks[blanks > 0.66 * np.median(blanks)].tolist()) if len(blanks) else ()


# Line shifts, measured in an image whose scale is unknown.

# Limits on the mean squared distance from the grid, in steps. Random positions give 1/12.
_CLEAN, _ON_THE_GRID = 0.03, 0.075


def drops_in(lines: Sequence[Line], allowed: Sequence[int]) -> list[int]:
    """For each line but the first, the index in `allowed` of its drop.

    A drop is the number of grid steps that marking added to the distance from the line above.
    """
    if len(lines) < 2:
        return []
    baselines = np.array([line.baseline for line in lines])
    unmarked = np.diff([line.row for line in lines]) * grid.PITCH_STEPS
    rough = float(np.median(np.diff(baselines) / unmarked))
    # The scale is the one at which the distances come nearest to whole steps.
    steps = rough * np.linspace(0.94, 1.08, 141)
    drops = np.diff(baselines) / steps[:, None] - unmarked
    costs = np.minimum(_misses(drops, allowed).min(axis=-1), 0.25).mean(axis=1)
    # A few lines may fit at two scales. A full line tells them apart.
    measures = max(line.width for line in lines) / steps * grid.STEP
    best = (costs + 0.01 * (abs(measures / grid.MEASURE - 1) > 0.012)).argmin()
    exact = (
        None if costs[best] < _CLEAN else _on_one_grid(baselines, steps[best], unmarked, allowed)
    )
    found: list[int] = _misses(drops[best] if exact is None else exact, allowed).argmin(-1).tolist()
    return found


def _misses(drops: Floats, allowed: Sequence[int]) -> Floats:
    return (drops[..., None] - allowed) ** 2


def _on_one_grid(
    baselines: Floats, step: float, unmarked: Ints, allowed: Sequence[int]
) -> Floats | None:
    """The drops from one grid fitted to all the baselines, or None if none fits.

    A renderer rounds each line to a pixel, so a distance between two lines has two rounding errors.
    But a rendered page, unlike a scan, is not warped, and so one grid fits it.
    """
    steps = step * np.linspace(0.955, 1.045, 1201)
    places = baselines / steps[:, None, None] + np.arange(8)[:, None] / 8
    places = places.reshape(-1, len(baselines))
    drops = np.diff(np.rint(places)) - unmarked
    costs = np.square(places - np.rint(places)).mean(axis=1)
    costs += 0.25 * ((drops < min(allowed)) | (drops > max(allowed))).mean(axis=1)
    found: Floats = drops[costs.argmin()]
    return found if costs.min() < _ON_THE_GRID else None
