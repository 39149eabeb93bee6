"""DeepTextMark (Munyer et al.): word vectors propose, a sentence encoder picks, a detector learns.

The reader runs no neural model. It cannot know which swaps the writer refused, so it weighs each
site by what it has learned of such sites.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Self

from pydantic import Field

from countermark.errors import CountermarkError
from countermark.nlp.encoder import embed
from countermark.schemes.payload import Payload
from countermark.schemes.wording import learned
from countermark.schemes.wording.base import WordingScheme
from countermark.schemes.wording.infill import infills
from countermark.schemes.wording.lexicon import whole_lexicon
from countermark.schemes.wording.sites import Site, word_site
from countermark.schemes.wording.slots import Slot
from countermark.text.frozen.english import Change, Prose

_FEWEST_EXAMPLES = 100


def _slots(prose: Prose) -> Iterator[Slot]:
    for slot in whole_lexicon().slots(prose):
        near = tuple(partner for partner in slot.partners if partner.near)
        if near and slot.word in (slot.hub, *(partner.word for partner in near)):
            yield slot._replace(partners=near)


class DeepTextMark(WordingScheme):
    name: ClassVar[str] = "deeptextmark"

    # The least cosine between a sentence and the same sentence with one swap.
    similarity: float = Field(0.95, ge=0, le=1)
    # What `keygen --fit` learned. Without it, the edition's own detector is used.
    detector: learned.Coefficients = Field((), repr=False)

    def fitted(self, keys: Sequence[bytes], texts: Sequence[str] | None) -> Self:
        if texts is None:
            return self
        examples = [example for text in texts for example in self.examples(Prose(text))]
        if len(examples) < _FEWEST_EXAMPLES:
            raise CountermarkError("too little to learn from: give 1,000 words of English or more")
        return self.model_copy(update={"detector": learned.fit(examples, learned.shipped())})

    def examples(self, prose: Prose) -> Iterator[learned.Example]:
        """What marking would leave at each site, once for each bit that a key could ask of it."""
        slots = list(_slots(prose))
        swaps = self._swaps(prose, slots)
        for slot in slots:
            yield learned.Example(learned.features(slot, slot.word), agrees=True)
            swap = swaps.get(slot.span)
            yield learned.Example(learned.features(slot, swap or slot.word), agrees=bool(swap))

    def bits_needed(self, payload: Payload | None) -> int:
        if payload:
            raise CountermarkError("deeptextmark carries no payload: use invariant or cals")
        return super().bits_needed(None)

    def sites(self, prose: Prose) -> Iterator[Site]:
        coefficients = dict(self.detector) or learned.shipped()
        for slot in _slots(prose):
            other = slot.partners[0].word if slot.word == slot.hub else slot.word
            weight = learned.weight(coefficients, learned.features(slot, slot.word))
            yield word_site(slot, [slot.hub, other], whole_lexicon().is_settled)._replace(
                weight=weight
            )

    def permitted(self, prose: Prose, changes: Sequence[Change]) -> Iterable[Change]:
        ends = {change.end for change in changes}
        slots = [slot for slot in _slots(prose) if slot.span[1] in ends]
        swaps = self._swaps(prose, slots)
        return [slot.change(swaps[slot.span]) for slot in slots if slot.span in swaps]

    def _swaps(self, prose: Prose, slots: Sequence[Slot]) -> dict[tuple[int, int], str]:
        """By span, the word of the other bit that keeps its sentence closest, if close enough."""
        # The encoder is blind to grammar, which the masked model checks in its place.
        fitting = {slot.span: words for slot, words in infills(list(whole_lexicon().slots(prose)))}
        proposals = [
            (slot, word)
            for slot in slots
            for word in ([it.word for it in slot.partners] if slot.word == slot.hub else [slot.hub])
            if word in fitting.get(slot.span, ())
        ]
        pairs = [_before_and_after(prose, slot, word) for slot, word in proposals]
        texts = list({text: None for pair in pairs for text in pair})
        vectors = dict(zip(texts, embed(texts), strict=True))
        cosines = [float(vectors[before] @ vectors[after]) for before, after in pairs]
        ranked = sorted(zip(cosines, proposals, strict=True), key=lambda pair: pair[0])
        return {slot.span: word for cosine, (slot, word) in ranked if cosine >= self.similarity}


def _before_and_after(prose: Prose, slot: Slot, word: str) -> tuple[str, str]:
    text, sentence, change = prose.text, slot.sentence, slot.change(word)
    after = text[sentence.start : change.start] + change.words + text[change.end : sentence.end]
    return text[sentence.start : sentence.end], after
