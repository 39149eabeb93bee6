"""Texts for the sentence schemes, chosen from a stock of sentences in place of a model's drafts."""

import itertools
import random
from functools import cache

import toy

from countermark import Profile
from countermark.nlp.encoder import embed
from countermark.schemes import make_scheme
from countermark.schemes.sentences.base import ACCEPTED
from samples import Samples

WHO = ("The baker", "A pilot", "My aunt", "That judge", "One dog", "The café's cook", "A monk")
DID = ("painted", "sold", "lost", "feared", "repaired", "stole", "measured")
WHAT = ("an old violin", "the red tractor", "six umbrellas", "a map of Peru", "our only telescope")
STOCK = [f"{who} {did} {what} today." for who, did, what in itertools.product(WHO, DID, WHAT)]
random.Random(0).shuffle(STOCK)


@cache
def _vectors():
    return embed(STOCK)


@cache
def _scheme(name):
    if name == "semstamp":
        return make_scheme(name, {})
    texts = [" ".join(STOCK[first : first + 40]) for first in range(0, 160, 40)]
    return make_scheme(name, {"clusters": 16}).fitted((), texts)


def write(key, count):
    scheme, secret = key.scheme, key.keys[0]
    (regions, margins), allowed = scheme.locate(secret, _vectors()), scheme.allowed(secret)
    rng, chosen = random.Random(0), []
    while len(chosen) < count:
        earlier, grades = regions[chosen].tolist(), {}
        for draft in rng.sample(range(len(STOCK)), 100):
            grades[draft] = scheme.grade(allowed, earlier, regions[draft], margins[draft])
            if grades[draft] == ACCEPTED:
                break
        chosen.append(max(grades, key=grades.get))
    return " ".join(STOCK[draft] for draft in chosen)


class SentenceSamples(Samples):
    names = ("semstamp", "k-semstamp")
    overwhelming_log10_p = -15
    null_trials = 1000

    def profile(self, name, secret=0):
        scheme = _scheme(name)
        keys = scheme.keys_from(secret.to_bytes(32))
        return Profile(f"{name}-{secret}", scheme, keys, "toy", toy.tokenizer())

    def unmarked(self, name):
        return " ".join(STOCK[:14])

    def null_texts(self, name):
        """Only the longer is searched for spans, and it repeats sentences."""
        return [self.unmarked(name), " ".join(STOCK[:30] + STOCK[:10])]

    def marked(self, key, *, long=False, payload=None):
        return write(key, 36 if long else 14)

    def golden_text(self, key, payload):
        return write(key, 16)
