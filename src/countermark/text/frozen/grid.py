"""The page layout of the line-shift and word-shift schemes, in points.

Pages that are already marked are read against these values, so they must never change.
"""

from typing import NamedTuple

# One pixel at 150 dpi. Renderers move each line to a whole pixel, so lines stand on this grid.
STEP = 72 / 150
# A4.
WIDTH, HEIGHT = 1240 * STEP, 1754 * STEP
MARGIN = 150 * STEP
# The width of the column of text.
MEASURE = WIDTH - 2 * MARGIN
# Off the pixel's edge and its middle, since some renderers round and others cut.
FIRST_BASELINE = 140.15 * STEP
# The distance from one baseline to the next, in steps and in points.
PITCH_STEPS = 30
PITCH = PITCH_STEPS * STEP
ROWS = 49
FONT_SIZE = 11
# From ink to ink, since a reader cannot tell where a letter's own margin ends.
WORD_GAP = 3.6


class Line(NamedTuple):
    """A line as measured in an image, in pixels. `row` counts from 0, blank rows included.

    `gaps` has the width of each space between its words.
    """

    row: int
    baseline: float
    width: float
    gaps: tuple[float, ...]
