"""Schemes that change the words or the syntax of finished text."""

from countermark.schemes.base import Scheme
from countermark.schemes.wording.deeptextmark import DeepTextMark
from countermark.schemes.wording.equimark import Equimark
from countermark.schemes.wording.substitution import Cals, Invariant
from countermark.schemes.wording.syntax import Syntax

REGISTERED: tuple[type[Scheme], ...] = (Equimark, DeepTextMark, Cals, Invariant, Syntax)
