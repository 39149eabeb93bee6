"""Two ways to build a noun's phrase: a full or a reduced relative clause, "of" or a genitive."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from countermark.schemes.wording.clauses import Rewrite, ends_phrase, spliced, word_set

if TYPE_CHECKING:
    from spacy.tokens import Token

# These describe a standing state, so "that is" adds no tense that was not meant.
_STATES = word_set(
    """used stored defined listed provided required associated contained installed located
    known supported included specified related designed intended needed described returned
    generated passed involved owned controlled connected available distributed offered supplied
    maintained managed mentioned represented shared reserved marked derived produced expected
    accepted allowed applied assigned attached displayed enclosed imposed linked presented rooted
    suitable responsible dedicated specific capable compatible characterised characterized"""
)
_PROPERTIES = (
    "name|size|value|contents|content|length|owner|author|purpose|behaviou?r|address|title|role"
    "|structure|origin|history|location|status|output|design|configuration|performance|width|height"
    "|identity|position|meaning|interests|needs|power|authority|success|popularity|reputation"
    "|existence|development|documentation|maintainer|members|users|price|wealth|income|activities"
)
_OF = re.compile(rf"\b([Tt]he) ({_PROPERTIES}) of the ([a-z]+[a-rt-z])\b")
_GENITIVE = re.compile(rf"\b([Tt]he) ([a-z]+[a-rt-z])'s ({_PROPERTIES})\b")


def reduce_relative(root: Token) -> Rewrite | None:
    """The tools that are used in class. The tools used in class."""
    doc = root.doc
    if any(it.tag_ == "VBD" for it in doc):
        return None
    for state in doc[2:-1]:
        if state.text not in _STATES or doc[state.i + 1].pos_ != "ADP":
            continue
        is_full = doc[state.i - 2].text in ("that", "which")
        start = state.i - 2 * is_full
        noun, head = doc[start - 1], doc[state.i - 1] if is_full and state.pos_ == "ADJ" else state
        if noun.tag_ not in ("NN", "NNS") or head.head != noun or head.i < noun.i:
            continue
        be = "is" if noun.tag_ == "NN" else "are"
        if not is_full and head.dep_ in ("acl", "amod"):
            return spliced(True, doc[start : state.i + 1], f"that {be} {state.text}")
        if is_full and head.dep_ == "relcl" and doc[state.i - 1].text == be:
            return spliced(False, doc[start : state.i + 1], state.text)
    return None


def change_genitive(root: Token) -> Rewrite | None:
    """The name of the file. The file's name."""
    doc = root.doc
    found = _OF.search(doc.text) or _GENITIVE.search(doc.text)
    whole = found and doc.char_span(*found.span())
    if not found or not whole or whole[-1].pos_ != "NOUN" or not ends_phrase(doc[whole.end]):
        return None
    # "In the name of the king" is an idiom.
    if whole.start and doc[whole.start - 1].lower_ in ("in", "for", "under"):
        return None
    # What follows a comma, as in "the dog, which bit me", would pass to the other noun.
    if doc[whole.end].text == ",":
        return None
    the, first, second = found.groups()
    if found.re is _OF:
        return spliced(True, whole, f"{the} {second}'s {first}")
    return spliced(False, whole, f"{the} {second} of the {first}")
