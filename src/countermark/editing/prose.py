"""Which spans of a document may be reworded, and what a rewording must keep."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator

from countermark.text.frozen.markup import MarkupScanner, Span
from countermark.text.frozen.sentences import sentence_spans

# In characters. A sentence shorter than `JOIN_BELOW` takes the next one along.
SHORTEST, JOIN_BELOW, LONGEST = 40, 70, 600
# The least and greatest length of a rewording, as multiples of its original's.
LENGTH_RATIOS = (0.8, 1.5)

_STOP = re.compile(r"([.!?:\u3002\uff01\uff1f])[\"')\u2019\u201d]*\Z")
_OPENING = re.compile(r"[\"(\u201c]?\w")
# Quoted mail, columns, and the half of an emoji that no tokenizer takes.
_NOT_RUNNING_TEXT = re.compile(r"\n[ \t]*[>\r\n]|[\t\ud800-\udfff]")
# Within one paragraph.
_QUOTED = re.compile(
    "|".join(
        rf"{opens}(?:(?!\n\s*\n)[^{opens}{closes}])+{closes}"
        for opens, closes in ('""', "\u201c\u201d", "\u2018\u2019")
    )
)
_WORD = re.compile(r"\w+(?:[./@+#]+\w+)*[+#]*")
_NUMBER = re.compile(
    r"(?:(?<!\w)[-\u2212])?[$\xa3\u20ac]?\d+(?:[.,:/]\d+)*%?|\b(?:zero|two|three|four|five|six|seven"
    r"|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif"
    r"|six|seven|eigh|nine)ty|hundred|thousand|[mb]illion|dozen|half|twice|third|quarter)\b"
)
_NEGATION = re.compile(
    r"\b(?:no(?:t|r|ne|body|thing|where)?|never|neither|cannot|unless|without)\b|n['\u2019]t\b"
)
_PLAIN_PUNCTUATION = set(" ,.;'-\u2019")


def _literal_spans(text: str) -> list[Span]:
    """The spans of markup, code and quotations, which must stay word for word."""
    return [*MarkupScanner().spans(text), *(it.span() for it in _QUOTED.finditer(text))]


def _prose_sentences(text: str) -> Iterator[Span]:
    """The spans of whole sentences of running text.

    Code, a link or a quotation may lie inside such a sentence, but may not reach past it.
    """
    markup = sorted(_literal_spans(text))
    covered, passed = 0, 0
    for start, end in sentence_spans(text):
        start += text.startswith("\ufeff", start)
        before, inside = bisect_left(markup, (start + 1,)), bisect_left(markup, (end,))
        covered = max([covered, *(stop for _, stop in markup[passed:before])])
        passed = before
        if (
            covered <= start
            and all(stop < end for _, stop in markup[before:inside])
            and _OPENING.match(text, start)
            and _STOP.search(text, max(start, end - 4), end)
            and not _NOT_RUNNING_TEXT.search(text, start, end)
        ):
            yield start, end


def prose_spans(text: str) -> list[Span]:
    """(start, end) of each piece: a sentence, or a few short ones of one line or paragraph."""
    spans: list[Span] = []
    for start, end in _prose_sentences(text):
        first, last = spans[-1] if spans else (0, -9)
        if last - first < JOIN_BELOW and start - last <= 2 and not text[last:start].strip(" "):
            spans[-1] = (first, end)
        else:
            spans.append((start, end))
    return [(start, end) for start, end in spans if SHORTEST <= end - start <= LONGEST]


def _names(text: str, is_common: Callable[[str], bool]) -> set[str]:
    """The words that look like names: those with a capital, a digit or a symbol in them."""
    starts = {start for start, _ in sentence_spans(text)}
    names = set()
    for match in _WORD.finditer(text):
        word = match[0]
        opening = match.start() in starts and word.istitle() and is_common(word.lower())
        if not opening and word != "I" and (word != word.lower() or not word.isalpha()):
            names.add(word)
    return names


def _literals(text: str) -> list[str]:
    return sorted(text[start:end] for start, end in _literal_spans(text))


def _symbols(text: str) -> set[str]:
    return {character for character in text if not character.isalnum()} - _PLAIN_PUNCTUATION


def lost(original: str, reworded: str, is_common: Callable[[str], bool]) -> str | None:
    """Name what the rewording fails to keep, such as "numbers", or return None.

    `is_common` says whether a lower-case word is ordinary, so that a sentence's first word is not
    taken for a name.
    """
    stops = [stop[1] if (stop := _STOP.search(text)) else None for text in (original, reworded)]
    shortest, longest = (ratio * len(original) for ratio in LENGTH_RATIOS)
    if not shortest <= len(reworded) <= longest:
        return "length"
    if stops[0] != stops[1] or _symbols(reworded) - _symbols(original):
        return "form"
    if _literals(original) != _literals(reworded):
        return "quotations"
    # In order, since two numbers that change places change the facts.
    if _NUMBER.findall(original.lower()) != _NUMBER.findall(reworded.lower()):
        return "numbers"
    for one, other in ((original, reworded), (reworded, original)):
        words = set(_WORD.findall(other))
        words |= {word.capitalize() for word in words}
        if _names(one, is_common) - words:
            return "names"
    if len(_NEGATION.findall(original.lower())) != len(_NEGATION.findall(reworded.lower())):
        return "negation"
    return None
