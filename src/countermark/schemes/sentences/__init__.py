"""Schemes that choose among a model's sentences by their meaning."""

from countermark.schemes.base import Scheme
from countermark.schemes.sentences.meaning import Meaning
from countermark.schemes.sentences.semstamp import KSemStamp, SemStamp

REGISTERED: tuple[type[Scheme], ...] = (Meaning, SemStamp, KSemStamp)
