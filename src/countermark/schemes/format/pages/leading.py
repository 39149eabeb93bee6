"""By how many steps each line of a page was dropped, in an image whose scale is unknown."""

from collections.abc import Sequence

import numpy as np

from countermark.kernels.arrays import Floats, Ints
from countermark.text.frozen import grid
from countermark.text.frozen.grid import Line

# Mean squared misses, in steps. Numbers that have nothing to do with the grid miss it by 1/12.
_CLEAN, _ON_THE_GRID = 0.03, 0.075


def drops_in(lines: Sequence[Line], allowed: Sequence[int]) -> list[int]:
    """For each line but the first, the index of its drop among those allowed."""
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
    """A renderer rounds each line to a pixel, and a distance suffers from two such roundings.

    Its page is not warped like a scan, though, so one grid fits all the lines.
    """
    steps = step * np.linspace(0.955, 1.045, 1201)
    places = baselines / steps[:, None, None] + np.arange(8)[:, None] / 8
    places = places.reshape(-1, len(baselines))
    drops = np.diff(np.rint(places)) - unmarked
    costs = np.square(places - np.rint(places)).mean(axis=1)
    costs += 0.25 * ((drops < min(allowed)) | (drops > max(allowed))).mean(axis=1)
    found: Floats = drops[costs.argmin()]
    return found if costs.min() < _ON_THE_GRID else None
