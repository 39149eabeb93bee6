"""Wording marks need English. The essay is model-written, and so are the plain sentences."""

from pathlib import Path

from countermark import mark
from samples import Samples

ESSAY = Path(__file__).with_name("essay.txt").read_text()

_PEOPLE = """farmers sailors teachers bakers painters miners dancers singers doctors nurses drivers
pilots hunters lawyers judges soldiers students tailors butchers plumbers weavers shepherds
merchants travellers gardeners musicians engineers librarians carpenters fishermen villagers
neighbours passengers tourists visitors children parents guests cooks clerks waiters porters
printers potters riders runners swimmers climbers""".split()  # noqa: SIM905
# Each has one word with a synonym, which is also an adverb that can move.
PLAIN = " ".join(f"The {who} often walk to the harbour." for who in _PEOPLE)


def cover(name):
    return ESSAY if name in ("cals", "invariant", "deeptextmark") else PLAIN


class Wording(Samples):
    names = ("equimark", "deeptextmark", "cals", "invariant", "syntax")
    overwhelming_log10_p = -6
    null_trials = 100
    # `cals` and `invariant` give p = 1 unless a first pass without the model looks promising.
    share_below_one = 0.01

    def null_texts(self, name):
        return [cover(name)]

    def unmarked(self, name):
        return cover(name)

    def marked(self, key, *, long=False, payload=None):
        return mark(key, cover(key.scheme.name), payload=payload)
