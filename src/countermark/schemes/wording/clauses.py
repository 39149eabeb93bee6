"""What the syntactic transformations share: queries on a spaCy parse, and sentence assembly."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from spacy.tokens import Doc, Span, Token


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Negations, quantifiers and focus words. Moving anything past one may change its scope.
SCOPE = word_set(
    """not n't no never nor neither none nothing nobody hardly scarcely seldom rarely without
    only even just also too all every each any some most many few both either everyone
    everything anyone anything someone something always again else otherwise then so"""
)
# Anaphors, which must stay after what they refer to.
ANAPHORS = word_set(
    """it its they them their he him his she her this that these those such same one ones other
    others another former latter there here itself themselves himself herself"""
)
_BREAKS = word_set(". , ; : ) but because if when unless although while whereas so")
_CLOSED_CLASSES = ("DET", "PRON", "ADP", "SCONJ", "ADV", "AUX")
_FROM_A_NAME = re.compile("(?:ist|an|ite|ish|ese|x)s?$")
_CLAUSES = ("advcl", "ccomp", "relcl", "acl", "csubj", "parataxis", "pcomp", "dep")


class Rewrite(NamedTuple):
    """A sentence's other form, and whether the original was the less usual of the two."""

    was_unusual: bool
    text: str


def child(token: Token, *relations: str) -> Token | None:
    """The token's first dependant with one of these relations."""
    return next((it for it in token.children if it.dep_ in relations), None)


def phrase(token: Token) -> Span:
    """The token with all its dependants."""
    return token.doc[token.left_edge.i : token.right_edge.i + 1]


def root_of(doc: Doc) -> Token | None:
    """The sentence's main verb, if the parse has exactly one root and it is a verb."""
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
    """Whether this token surely ends the noun phrase before it."""
    return after.lower_ in _BREAKS or after.tag_ in ("MD", "VBZ", "VBP", "VBD")


def inner(part: Span) -> str | None:
    """The part as written in mid-sentence, with no opening capital. None if it may be a name."""
    first, text = part[0], part.text
    if part.start or first.text == "I" or (first.ent_type_ and first.pos_ == "PROPN"):
        return text
    is_open = first.tag_ in ("NNS", "JJ", "VB", "VBG", "VBN") and not first.ent_type_
    is_common = first.pos_ in _CLOSED_CLASSES or (is_open and not _FROM_A_NAME.search(first.text))
    return text[0].lower() + text[1:] if is_common and first.text.istitle() else None


def rewrite(was_unusual: bool, *parts: str | None) -> Rewrite | None:
    """The sentence made of these parts, with a capital and a full stop. None if a part is None."""
    if None in parts:
        return None
    text = " ".join(filter(None, parts)).replace(" ,", ",")
    return Rewrite(was_unusual, f"{text[0].upper()}{text[1:]}.")


def spliced(was_unusual: bool, part: Span, words: str) -> Rewrite:
    """The sentence with `part` replaced by `words`."""
    text = part.doc.text
    return Rewrite(was_unusual, text[: part.start_char] + words + text[part.end_char :])
