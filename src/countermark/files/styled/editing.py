"""Gives a line of a styled file a new text, in which each word keeps its styling.

The new words are aligned with the old ones, sentence by sentence. A new word takes the styling of
the word that it replaces, and a word that moves takes its own along.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, chain, groupby, pairwise

from countermark.files.styled.fragments import Fragment, Hold, text_of
from countermark.text.frozen.homoglyphs import HOMOGLYPHS
from countermark.text.frozen.sentences import sentence_spans

# The non-joiners of an `invisible` mark belong to the gap that they stand in.
_WORD = re.compile(r"(\w+(?:['\u2019]\w+)*|[^\s\u200c])")
_PLAIN = str.maketrans({twin: plain for plain, twin in HOMOGLYPHS.items()})

# The source that gives this text.
Escape = Callable[[str], str]
# The fragments of one word or gap.
Segment = list[Fragment]


class Words:
    """A line cut into words and signs. `parts` holds a gap, a word, and so on to a last gap."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.parts = _WORD.split(text)
        # Equal for a word and for its capitalised or character-marked form.
        self.keys = " ".join(self.parts[1::2]).translate(_PLAIN).lower().split()

    def sentence_bounds(self) -> list[int]:
        ends = list(accumulate(map(len, self.parts)))[1::2]
        numbers = {end: number for number, end in enumerate(ends, 1)}
        return [0, *(numbers[end] for _, end in sentence_spans(self.text))]


def sentence_pairs(old: Words, new: Words) -> Iterator[tuple[range, range]]:
    """The words of each old sentence and of its new form. If in doubt, the line is one sentence."""
    bounds = [0, len(old.keys)], [0, len(new.keys)]
    if old.keys != new.keys:
        sentences = old.sentence_bounds(), new.sentence_bounds()
        bounds = sentences if len(sentences[0]) == len(sentences[1]) else bounds
    for before, after in zip(*map(pairwise, bounds), strict=True):
        yield range(*before), range(*after)


def origins(old: Sequence[str], new: Sequence[str]) -> list[int | None]:
    """For each new word, the old one that it is or stands in for. None if it was added."""
    if old == new:
        return list(range(len(old)))
    found: list[int | None] = [None] * len(new)
    matcher = SequenceMatcher(None, old, new, autojunk=False)
    for start, at, length in matcher.get_matching_blocks():
        found[at : at + length] = range(start, start + length)
    _find_moved(old, new, found)
    taken = set(found)
    for kind, old_start, old_end, start, end in matcher.get_opcodes():
        if kind == "replace":
            gone = [at for at in range(old_start, old_end) if at not in taken and _is_word(old[at])]
            come = [at for at in range(start, end) if found[at] is None and _is_word(new[at])]
            for number, at in enumerate(come if gone else ()):
                found[at] = gone[min(number, len(gone) - 1)]
    return found


def _is_word(key: str) -> bool:
    return key[0].isalnum()


def _find_moved(old: Sequence[str], new: Sequence[str], found: list[int | None]) -> None:
    """Longest phrases first, so that a moved "the" goes with its noun."""
    free = set(range(len(old))) - set(found)
    places = defaultdict(list)
    for start in sorted(free):
        places[old[start]].append(start)

    def length(start: int, at: int) -> int:
        count = 0
        while start + count in free and at + count < len(new):
            if found[at + count] is not None or old[start + count] != new[at + count]:
                break
            count += 1
        return count

    pairs = [
        (start, at) for at, key in enumerate(new) if found[at] is None for start in places[key]
    ]
    for start, at in sorted(pairs, key=lambda pair: -length(*pair)):
        count = length(start, at)
        # A comma that comes and one that goes are not the same comma.
        if count > 1 or (count and _is_word(new[at])):
            found[at : at + count] = range(start, start + count)
            free -= set(range(start, start + count))


def edited(line: list[Fragment], text: str, escape: Escape) -> list[Fragment]:
    """The fragments of `line` with a new text, less any change to what is held or pinned."""
    before = text_of(line)
    margins = len(before) - len(before.lstrip(" ")), len(before) - len(before.rstrip(" "))
    text = " " * margins[0] + text.strip(" ") + " " * margins[1]
    if text == before or all(it.hold == Hold.CHARACTERS for it in line):
        return line
    if len(line) == 1 and not line[0].hold:
        return [line[0]._replace(source=escape(text), text=text)]
    return _Edit(line, Words(before), Words(text), escape).fragments()


class _Edit:
    """One line, cut into the segments of its words and gaps, and its new wording."""

    def __init__(self, line: list[Fragment], old: Words, new: Words, escape: Escape) -> None:
        self._old, self._new, self._escape = old, new, escape
        segments = self._cut(line)
        self._gaps, self._words = segments[0::2], segments[1::2]

    def fragments(self) -> list[Fragment]:
        sentences = (self._sentence(*pair) for pair in sentence_pairs(self._old, self._new))
        return [*chain.from_iterable(chain.from_iterable(sentences)), *self._gaps[-1]]

    def _cut(self, line: list[Fragment]) -> list[Segment]:
        """Markup goes with the word that it follows directly, and else with the gap."""
        ends = list(accumulate(map(len, self._old.parts)))
        segments: list[Segment] = [[] for _ in ends]
        segment = at = 0
        for fragment in line:
            start, end = at, at + len(fragment.text)
            if start == end:
                segments[segment].append(fragment)
            while at < end:
                while ends[segment] <= at:
                    segment += 1
                part = fragment.text[at - start : ends[segment] - start]
                if len(part) == end - start:
                    segments[segment].append(fragment)
                else:
                    source = part if fragment.source == fragment.text else self._escape(part)
                    segments[segment].append(Fragment(source, part, *fragment[2:]))
                at += len(part)
        return segments

    def _sentence(self, old: range, new: range) -> Iterator[Segment]:
        found = origins(self._old.keys[old.start : old.stop], self._new.keys[new.start : new.stop])
        sources = [None if it is None else old[it] for it in found]
        if sources == list(old):
            return self._in_place(old, new)
        if self._may_reorder(old, new, sources):
            return self._reordered(old, new, sources)
        return chain.from_iterable((self._gaps[at], self._words[at]) for at in old)

    def _in_place(self, old: range, new: range) -> Iterator[Segment]:
        def is_replaced(pair: tuple[int, int]) -> bool:
            return self._old.keys[pair[0]] != self._new.keys[pair[1]]

        # Neighbours stand or fall together: "an" must not become "a" before a word that is held.
        for replaced, group in groupby(zip(old, new, strict=True), is_replaced):
            pairs = list(group)
            held = replaced and any(self._hold(source) for source, _ in pairs)
            for source, at in pairs:
                gap, word = self._gaps[source], self._words[source]
                yield gap if held else self._respaced(gap, self._new.parts[2 * at], word)
                yield word if held else self._respelled(word, self._new.parts[2 * at + 1])

    def _may_reorder(self, old: range, new: range, sources: Sequence[int | None]) -> bool:
        inside = [*self._words[old.start : old.stop], *self._gaps[old.start + 1 : old.stop]]
        if not new or any(it.pinned for segment in inside for it in segment):
            return False
        places = dict(zip(sources, new, strict=True))
        held = [source for source in old if self._hold(source)]
        if any(it not in places or self._old.keys[it] != self._new.keys[places[it]] for it in held):
            return False
        # Code cannot take or lose the capital that opens a sentence.
        fixed = (it for it in held if self._hold(it) == Hold.CHARACTERS)
        if any(self._old.parts[2 * it + 1] != self._new.parts[2 * places[it] + 1] for it in fixed):
            return False
        return all(places[b] == places[a] + 1 for a, b in pairwise(held) if b == a + 1)

    def _reordered(
        self, old: range, new: range, sources: Sequence[int | None]
    ) -> Iterator[Segment]:
        texts = (it for source in old for it in self._words[source] if it.text)
        plain = min(texts, key=lambda it: (it.hold, sum(len(tag.opening) for tag in it.style)))
        # For each word, then for the end of the sentence: the old fragment that it looks like.
        models = [plain if it is None else _main(self._words[it]) for it in sources] + [plain]
        for number, (source, at) in enumerate(zip(sources, new, strict=True)):
            gap, word = self._new.parts[2 * at : 2 * at + 2]
            left = models[number - 1]
            if number == 0:
                yield self._gaps[old.start]
            elif source and sources[number - 1] == source - 1:
                yield self._respaced(self._gaps[source], gap, [plain])
            else:
                yield self._like(left if left.style == models[number].style else plain, gap)
            if source is not None:
                yield self._respelled(self._words[source], word)
                continue
            later = (models[it] for it in range(number, len(new)) if sources[it] is not None)
            if not left.hold and left.style == next(later, plain).style:
                models[number] = left
            yield self._like(models[number], word)

    def _hold(self, source: int) -> Hold:
        return max(fragment.hold for fragment in self._words[source])

    def _like(self, model: Fragment, text: str) -> Segment:
        return [Fragment(self._escape(text), text, model.style)] if text else []

    def _respelled(self, word: Segment, text: str) -> Segment:
        old = text_of(word)
        if len(old) != len(text):
            return self._replaced(word, text)
        if old == text:
            return word
        # Letter for letter, so that a change of style inside the word stays where it is.
        segment, at = [], 0
        for fragment in word:
            part, at = text[at : at + len(fragment.text)], at + len(fragment.text)
            stays = part == fragment.text or fragment.hold == Hold.CHARACTERS
            segment.append(fragment if stays else Fragment(self._escape(part), part, *fragment[2:]))
        return segment

    def _respaced(self, gap: Segment, text: str, beside: Segment) -> Segment:
        old = text_of(gap)
        if old == text:
            return gap
        if not old:
            model = _main(beside)
            return gap if model.hold == Hold.CHARACTERS else [*gap, *self._like(model, text)]
        if len(gap) == 1 and gap[0].source.isspace() and old == " " and not gap[0].hold:
            # Keep the place where the source's line is wrapped.
            source = self._escape(text).replace(" ", gap[0].source, 1)
            return [Fragment(source, text, *gap[0][2:])] if text else []
        return self._replaced(gap, text)

    def _replaced(self, segment: Segment, text: str) -> Segment:
        if any(it.text and it.hold == Hold.CHARACTERS for it in segment):
            return segment
        at = segment.index(_main(segment))
        # White space that a browser collapsed would show beside the new text.
        markup = (
            [it._replace(source="") if it.source.isspace() else it for it in side if not it.text]
            for side in (segment[:at], segment[at:])
        )
        return [*next(markup), *self._like(segment[at], text), *next(markup)]


def _main(segment: Segment) -> Fragment:
    return max(segment, key=lambda fragment: len(fragment.text))
