"""Two words or phrases change places inside a clause: conjuncts, or a verb and its adverb."""

from __future__ import annotations

from typing import TYPE_CHECKING

from countermark.schemes.wording.clauses import (
    ANAPHORS,
    SCOPE,
    Rewrite,
    child,
    ends_phrase,
    holds,
    phrase,
    spliced,
    word_set,
)

if TYPE_CHECKING:
    from spacy.tokens import Span, Token

# Halves of pairs whose order is fixed by idiom or by time, and words that count on an order.
_ORDERED = word_set(
    """white error less later earlier more down forth cons effect order demand butter death day
    gentlemen then there last means whistles pieces blood soul file void false sound large wide
    out off again foremost clear well alive true wrong evil bad ends end night fro bolts tear
    fall output answer answers minor lower right left done proper simple tired consequence result
    results even thus hence therefore further better worse above below fewer little half abroad
    seller sellers wife sister sisters daughter daughters mother women girls children aunt
    a an time writing write written space not take miss break die"""
)
_COUNTING_ON_ORDER = word_set(
    "respectively former latter first second order arguments parameters pair tuple"
)
_MODIFYING = ("ADV", "ADJ", "NOUN", "PROPN", "NUM", "PUNCT")
_MANNER = word_set(
    """automatically manually explicitly implicitly correctly incorrectly properly easily quickly
    rapidly slowly carefully dynamically silently safely separately gradually successfully randomly
    repeatedly frequently regularly periodically independently temporarily permanently securely
    transparently recursively extensively freely openly eagerly warmly gently calmly quietly
    deliberately intentionally accidentally systematically efficiently significantly considerably
    widely heavily thoroughly instantly constantly continually continuously routinely directly"""
)
_AFTER_ADVERB = word_set(". , ; : ) by when if whenever during using")


def swap_conjuncts(root: Token) -> Rewrite | None:
    """It is cheap and robust. It is robust and cheap."""
    doc = root.doc
    if holds(doc, _COUNTING_ON_ORDER):
        return None
    for second in doc:
        first = second.head
        if second.dep_ != "conj" or child(second, "conj") or first.tag_ != second.tag_:
            continue
        right = phrase(second)
        left = doc[first.i + 1 - len(right) : first.i + 1]
        joint = doc[left.end : right.start].text
        if left.start > 0 and joint in ("and", "or") and _are_peers(left, right):
            words = f"{right.text} {joint} {left.text}"
            return spliced(left.text < right.text, doc[left.start : right.end], words)
    return None


def _are_peers(left: Span, right: Span) -> bool:
    """Whether both have one shape, and nothing beside them might belong to just one."""
    doc, first, both = left.doc, left[-1], [*left, *right]
    if [it.tag_ for it in left] != [it.tag_ for it in right] or right[-1] != right.root:
        return False
    if left.text == right.text or not all(it.is_alpha and it.is_lower for it in both):
        return False
    if holds(both, _ORDERED) or holds(both, SCOPE) or holds(both, ANAPHORS):
        return False
    before, after = doc[left.start - 1], doc[right.end]
    if before.lower_ in ("a", "an") or before.lower_ in SCOPE - {"both", "either", "all"}:
        return False
    # The last two of a list have the comma before them, and the rest of the list.
    is_listed = first.dep_ == "conj" and before.text == "," and first.head.i == before.i - 1
    if not is_listed and (first.dep_ == "conj" or before.pos_ in _MODIFYING):
        return False
    if first.tag_ in ("JJ", "RB"):
        is_attribute = first.dep_ == "amod" and first.head == after
        is_kind = first.tag_ == "JJ" or all(it.text.endswith("ly") for it in both)
        return len(left) == 1 and is_kind and (is_attribute or ends_phrase(after))
    if first.pos_ == "VERB":
        # "And" may mean "and then", but alternatives have no order.
        is_choice = len(left) == 1 and doc[left.end].text == "or" and first.tag_ in ("VB", "VBN")
        return is_choice and (ends_phrase(after) or after.pos_ == "DET")
    if first.tag_ not in ("NN", "NNS") or before.tag_ in ("VBN", "VBG") or not ends_phrase(after):
        return False
    # In "the state and capital", the article may belong to the first alone.
    # So may a noun that the parser took for a verb, as in "to wage labour and".
    is_opened = before.pos_ in ("DET", "VERB") and before.lower_ not in ("both", "either")
    if first.tag_ == "NN" and is_opened:
        return False
    # In "freedom of speech and equality", the second may pair with the noun before the first.
    outer = first.head.head
    is_rival = first.dep_ == "pobj" and outer.tag_ == first.tag_ and before.lower_ != "between"
    return not is_rival or bool(child(outer, "det")) != bool(child(right.root, "det"))


def move_manner(root: Token) -> Rewrite | None:
    """It is made automatically. It is automatically made. So too across a short object."""
    doc = root.doc
    for adverb in doc:
        verb = adverb.head
        if adverb.text not in _MANNER or verb.pos_ != "VERB" or not verb.i or adverb.n_lefts:
            continue
        is_early, target = adverb.i == verb.i - 1, child(verb, "dobj")
        if not target and not child(verb, "auxpass"):
            continue
        moved = doc[verb.i : (target.right_edge.i if target else verb.i) + 1]
        whole = doc[moved.start - is_early : moved.end + (not is_early)]
        if adverb not in whole or len(moved) > 5 or not 0 < whole.start < whole.end < len(doc):
            continue
        # "Not easily" and "easily ... all" would change what the adverb covers.
        if holds(doc[max(whole.start - 3, 0) : whole.end], SCOPE - {"also", "then"}):
            continue
        is_plain = all(it.pos_ in ("DET", "ADJ", "NOUN", "PRON") for it in moved[1:])
        has_room = doc[whole.start - 1].pos_ in ("AUX", "PRON", "NOUN") and not child(verb, "conj")
        # After an object, a comma may open a list of more.
        if is_plain and has_room and doc[whole.end].text in _AFTER_ADVERB - {target and ","}:
            order = (moved.text, adverb.text) if is_early else (adverb.text, moved.text)
            return spliced(is_early, whole, " ".join(order))
    return None
