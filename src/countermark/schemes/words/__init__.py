"""The default scheme, `words`: Gumbel-max sampling keyed by the words that a reader sees."""

from countermark.schemes.base import Scheme
from countermark.schemes.words.scheme import WordGumbel

REGISTERED: tuple[type[Scheme], ...] = (WordGumbel,)
