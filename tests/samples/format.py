"""Marks in characters and on pages. A PDF's extracted text carries its pages along."""

import html
from functools import cache

import toy

from countermark import mark_document
from countermark.files.documents import text_in
from countermark.schemes.format.pages.typesetting import laid_out, pdf_of
from countermark.schemes.payload import Payload
from samples import Samples


@cache
def _cover(words):
    return toy.text(None, words)


class Characters(Samples):
    names = ("invisible", "homoglyph", "unispach", "whitesteg")
    null_trials = 40
    # A random key almost never solves for a message that has the right check bits.
    share_below_one = 0

    def cover(self):
        """The text that `marked` marks."""
        return _cover(200)

    def null_texts(self, name):
        """Plain text has nothing to read, so a stranger's mark is the harder case."""
        return [self.marked(self.profile(name, secret=10**6))]


class Pages(Characters, Samples):
    names = ("line-shift", "word-shift")
    # The code repeats after two pages, and repeats are no evidence.
    overwhelming_log10_p = -40

    def cover(self):
        return _cover(500)

    def unmarked(self, name):
        return text_in("plain.pdf", pdf_of(laid_out(self.cover())))

    def marked(self, key, *, long=False, payload=None):
        cover, payload = _cover(2000) if long else self.cover(), payload and Payload.parse(payload)
        return text_in("marked.pdf", key.scheme.typeset(key.keys[0], cover, payload))

    def survives(self, name, way_of_saving):
        return False


class Layout(Samples):
    """A web page, whose original needs no drawing. Each key has marked it once already."""

    names = ("layout",)
    null_trials = 150
    # The bound is loose near its middle, and is doubled for the two ways of reading.
    share_below_one = 0.05

    def _page(self, words=150):
        return f"<p>{html.escape(_cover(words))}</p>".encode()

    def profile(self, name, secret=0):
        key = toy.profile(name, secret)
        mark_document(key, "page.html", self._page())
        return key

    def unmarked(self, name):
        return text_in("page.html", self._page())

    def null_texts(self, name):
        return [self.marked(self.profile(name, secret=10**6))]

    def marked(self, key, *, long=False, payload=None):
        page = self._page(1000) if long else self._page()
        return text_in("page.html", mark_document(key, "page.html", page, payload=payload))

    def survives(self, name, way_of_saving):
        return False
