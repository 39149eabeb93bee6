"""Format-based schemes: they change how finished text is encoded or laid out, and no word."""

from countermark.schemes.base import Scheme
from countermark.schemes.format.homoglyph import Homoglyph
from countermark.schemes.format.layout.scheme import WordLayout
from countermark.schemes.format.pages.shifts import LineShift, WordShift
from countermark.schemes.format.spacing import Invisible, UniSpach, WhiteSteg

REGISTERED: tuple[type[Scheme], ...] = (
    Invisible,
    Homoglyph,
    WhiteSteg,
    UniSpach,
    LineShift,
    WordShift,
    WordLayout,
)
