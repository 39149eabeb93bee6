"""What the transformations ask of a parsed sentence, and how they put its parts together again."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from spacy.tokens import Doc, Span, Token


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Moving anything past one of these may change what it covers.
SCOPE = word_set(
    """not n't no never nor neither none nothing nobody hardly scarcely seldom rarely without
    only even just also too all every each any some most many few both either everyone
    everything anyone anything someone something always again else otherwise then so"""
)
# These point back, and so must stay behind what they point to.
ANAPHORS = word_set(
    """it its they them their he him his she her this that these those such same one ones other
    others another former latter there here itself themselves himself herself"""
)
_BREAKS = word_set(". , ; : ) but because if when unless although while whereas so")
_CLOSED_CLASSES = ("DET", "PRON", "ADP", "SCONJ", "ADV", "AUX")
_FROM_A_NAME = re.compile("(?:ist|an|ite|ish|ese|x)s?$")
_CLAUSES = ("advcl", "ccomp", "relcl", "acl", "csubj", "parataxis", "pcomp", "dep")


class Rewrite(NamedTuple):
    """The sentence in its other form. `marked` says whether it now has the less usual one."""

    marked: bool
    text: str


def child(token: Token, *relations: str) -> Token | None:
    return next((it for it in token.children if it.dep_ in relations), None)


def phrase(token: Token) -> Span:
    return token.doc[token.left_edge.i : token.right_edge.i + 1]


def root_of(doc: Doc) -> Token | None:
    roots = [token for token in doc if token.dep_ == "ROOT"]
    return roots[0] if len(roots) == 1 and roots[0].pos_ in ("VERB", "AUX") else None


def holds(tokens: Iterable[Token], words: frozenset[str]) -> bool:
    return any(token.lower_ in words for token in tokens)


def is_one_clause(tokens: Iterable[Token], head: Token) -> bool:
    """Whether `head` is the only verb that an adjunct could be taken to belong to."""
    return not any(
        it.text == "," or it.dep_ in _CLAUSES or (it.dep_ == "conj" and it.pos_ in ("VERB", "AUX"))
        for it in tokens
        if it != head
    )


def ends_phrase(after: Token) -> bool:
    """Whether this token cannot be read as part of the noun's phrase before it."""
    return after.lower_ in _BREAKS or after.tag_ in ("MD", "VBZ", "VBP", "VBD")


def inner(part: Span) -> str | None:
    """The part as it is written inside a sentence. None if its capital may be a name's."""
    first, text = part[0], part.text
    if part.start or first.text == "I" or (first.ent_type_ and first.pos_ == "PROPN"):
        return text
    is_open = first.tag_ in ("NNS", "JJ", "VB", "VBG", "VBN") and not first.ent_type_
    is_common = first.pos_ in _CLOSED_CLASSES or (is_open and not _FROM_A_NAME.search(first.text))
    return text[0].lower() + text[1:] if is_common and first.text.istitle() else None


def rewrite(marked: bool, *parts: str | None) -> Rewrite | None:
    if None in parts:
        return None
    text = " ".join(filter(None, parts)).replace(" ,", ",")
    return Rewrite(marked, f"{text[0].upper()}{text[1:]}.")


def spliced(marked: bool, part: Span, words: str) -> Rewrite:
    text = part.doc.text
    return Rewrite(marked, text[: part.start_char] + words + text[part.end_char :])
