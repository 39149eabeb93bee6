"""Gives a line of fragments a new text. Each word keeps its styling, wherever it goes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, groupby, pairwise

from countermark.files.styled.alignment import Words, origins, sentence_pairs
from countermark.files.styled.fragments import Fragment, Hold, text_of

# The source that gives this text.
Escape = Callable[[str], str]
# The fragments of one word or gap.
Slot = list[Fragment]


def edited(line: list[Fragment], text: str, escape: Escape) -> list[Fragment]:
    """A change that would harm what is held or pinned is left out, with all that belongs to it."""
    before = text_of(line)
    margins = len(before) - len(before.lstrip(" ")), len(before) - len(before.rstrip(" "))
    text = " " * margins[0] + text.strip(" ") + " " * margins[1]
    if text == before or all(it.hold == Hold.CHARACTERS for it in line):
        return line
    if len(line) == 1 and not line[0].hold:
        return [line[0]._replace(source=escape(text), text=text)]
    return _Edit(line, Words(before), Words(text), escape).fragments()


class _Edit:
    def __init__(self, line: list[Fragment], old: Words, new: Words, escape: Escape) -> None:
        self._old, self._new, self._escape = old, new, escape
        slots = self._cut(line)
        self._gaps, self._words = slots[0::2], slots[1::2]

    def fragments(self) -> list[Fragment]:
        sentences = (self._sentence(*pair) for pair in sentence_pairs(self._old, self._new))
        return [*chain.from_iterable(chain.from_iterable(sentences)), *self._gaps[-1]]

    def _cut(self, line: list[Fragment]) -> list[Slot]:
        """Markup goes with the word that it follows directly, and else with the gap."""
        ends = list(accumulate(map(len, self._old.parts)))
        slots: list[Slot] = [[] for _ in ends]
        slot = at = 0
        for fragment in line:
            start, end = at, at + len(fragment.text)
            if start == end:
                slots[slot].append(fragment)
            while at < end:
                while ends[slot] <= at:
                    slot += 1
                part = fragment.text[at - start : ends[slot] - start]
                if len(part) == end - start:
                    slots[slot].append(fragment)
                else:
                    source = part if fragment.source == fragment.text else self._escape(part)
                    slots[slot].append(Fragment(source, part, *fragment[2:]))
                at += len(part)
        return slots

    def _sentence(self, old: range, new: range) -> Iterator[Slot]:
        found = origins(self._old.keys[old.start : old.stop], self._new.keys[new.start : new.stop])
        sources = [None if it is None else old[it] for it in found]
        if sources == list(old):
            return self._in_place(old, new)
        if self._may_reorder(old, new, sources):
            return self._reordered(old, new, sources)
        return chain.from_iterable((self._gaps[at], self._words[at]) for at in old)

    def _in_place(self, old: range, new: range) -> Iterator[Slot]:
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
        if not new or any(it.pinned for slot in inside for it in slot):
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

    def _reordered(self, old: range, new: range, sources: Sequence[int | None]) -> Iterator[Slot]:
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

    def _like(self, model: Fragment, text: str) -> Slot:
        return [Fragment(self._escape(text), text, model.style)] if text else []

    def _respelled(self, word: Slot, text: str) -> Slot:
        old = text_of(word)
        if len(old) != len(text):
            return self._replaced(word, text)
        if old == text:
            return word
        # Letter for letter, so that a change of style inside the word stays where it is.
        slot, at = [], 0
        for fragment in word:
            part, at = text[at : at + len(fragment.text)], at + len(fragment.text)
            stays = part == fragment.text or fragment.hold == Hold.CHARACTERS
            slot.append(fragment if stays else Fragment(self._escape(part), part, *fragment[2:]))
        return slot

    def _respaced(self, gap: Slot, text: str, beside: Slot) -> Slot:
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

    def _replaced(self, slot: Slot, text: str) -> Slot:
        if any(it.text and it.hold == Hold.CHARACTERS for it in slot):
            return slot
        at = slot.index(_main(slot))
        markup = ([it for it in side if not it.text] for side in (slot[:at], slot[at:]))
        return [*next(markup), *self._like(slot[at], text), *next(markup)]


def _main(slot: Slot) -> Fragment:
    return max(slot, key=lambda fragment: len(fragment.text))
