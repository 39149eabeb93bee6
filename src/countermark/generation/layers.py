"""One key's part in marking existing text, and the order in which several keys take their turns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

from countermark.detection.detector import detect
from countermark.errors import CapacityError, CountermarkError
from countermark.generation.recipients import Recipient
from countermark.generation.shortage import PROGRAM, cause_of_shortage
from countermark.keys.keyring import as_profile
from countermark.keys.profile import Profile
from countermark.schemes.base import Scheme, SealedScheme, TextScheme
from countermark.schemes.format.cover import CharacterScheme
from countermark.schemes.format.homoglyph import Homoglyph
from countermark.schemes.format.shifts import PageScheme
from countermark.schemes.format.spacing import SpacingScheme
from countermark.schemes.payload import Payload
from countermark.stats.tails import DEFAULT_ALPHA
from countermark.text.protected import PIECE_LENGTH
from countermark.text.source_code import is_program

if TYPE_CHECKING:
    from countermark.engines.language_model import LanguageModel

Keys = Profile | str | Sequence[Profile | str]


class Stage(IntEnum):
    """A mark leaves those of earlier stages readable, and would undo those of later ones."""

    REWRITING = 0
    WORDING = 1
    SPACING = 2
    CHARACTERS = 3
    PAGES = 4


def stage_of(scheme: Scheme) -> Stage:
    match scheme:
        case PageScheme():
            return Stage.PAGES
        case Homoglyph() | SealedScheme():
            return Stage.CHARACTERS
        case SpacingScheme():
            return Stage.SPACING
        case TextScheme():
            return Stage.WORDING
    return Stage.REWRITING


def text_scheme(profile: Profile) -> TextScheme:
    if isinstance(profile.scheme, SealedScheme):
        return profile.scheme.carrier
    key = f"key {profile.name!r} ({profile.scheme.name})"
    if isinstance(profile.scheme, PageScheme):
        raise CountermarkError(f"{key} makes a PDF, and no text: mark a file with it")
    if not isinstance(profile.scheme, TextScheme):
        raise CountermarkError(
            f"{key} marks a model's choice of words, so it has no fixed capacity and cannot "
            "stream: use generate, or have a whole text reworded by mark"
        )
    return profile.scheme


@dataclass(frozen=True)
class Layer:
    profile: Profile
    stage: Stage
    payload: Payload | None
    model: "str | LanguageModel | None" = None

    @property
    def recipient(self) -> Recipient:
        return Recipient(self.profile, self.payload)

    def stream(self, chunks: Iterable[str]) -> Iterator[str]:
        """A key that cannot stream is refused at once, and a text with no room at its end."""
        return self._explained(text_scheme(self.profile), chunks)

    def _explained(self, carrier: TextScheme, chunks: Iterable[str]) -> Iterator[str]:
        opening = ""

        def watched() -> Iterator[str]:
            nonlocal opening
            for chunk in chunks:
                opening += chunk[: PIECE_LENGTH - len(opening)]
                yield chunk

        try:
            marked = self._embedded(carrier, watched())
            # No scheme writes before it has read the whole opening.
            first = next(marked)
        except CapacityError as error:
            cause = cause_of_shortage(opening, wording=self.stage == Stage.WORDING)
            raise CapacityError(error.needed, error.available, cause) from None
        if is_program(opening):
            raise CapacityError(carrier.bits_needed(self.payload), 0, PROGRAM)
        yield first
        yield from marked

    def _embedded(self, carrier: TextScheme, chunks: Iterable[str]) -> Iterator[str]:
        profile, key = self.profile, self.profile.keys[-1]
        if isinstance(profile.scheme, SealedScheme):
            assert profile.model_fingerprint
            yield profile.scheme.seal(key, "".join(chunks), profile.model_fingerprint)
        elif isinstance(carrier, CharacterScheme):
            yield from self.recipient.stream(carrier, chunks)
        else:
            marked = "".join(carrier.embed(key, chunks, self.payload))
            self.recipient.check_is_alone(marked)
            yield marked

    def marked(self, text: str) -> str:
        if self.stage != Stage.REWRITING:
            return "".join(self.stream([text]))
        from countermark.generation.rewriting import Rewriter
        from countermark.generation.wording_search import rewrite

        text = rewrite(Rewriter(self.profile, model=self.model, payload=self.payload), text)
        if not self.is_in(text):
            # A rewording holds no fixed number of bits, so these are bits of evidence.
            needed = math.ceil(-math.log2(DEFAULT_ALPHA))
            found = detect(text, self.profile)
            if not found.marked:
                raise CapacityError(needed, int(-found.log10_p * math.log2(10)))
            raise CountermarkError("the text carries the mark, but is too short for the payload")
        self.recipient.check_is_alone(text)
        return text

    def is_in(self, text: str) -> bool:
        digits = self.payload.hex if self.payload else None
        return any(digits in (None, it.payload) for it in detect(text, self.profile).spans)


def layers_of(
    keys: Keys,
    payload: str | None,
    model: "str | LanguageModel | None" = None,
    rewrite: bool = False,
) -> list[Layer]:
    """In the order of marking. Within a stage, keys keep the order in which they came."""
    message = None if payload is None else Payload.parse(payload)
    layers = []
    for profile in map(as_profile, [keys] if isinstance(keys, Profile | str) else keys):
        profile.check_can_mark()
        layers.append(Layer(profile, stage_of(profile.scheme), message, model))
        if isinstance(profile.scheme, SealedScheme):
            if message:
                name = profile.scheme.name
                raise CountermarkError(f"the characters of {name} name the model: no payload")
            layers += [Layer(profile, Stage.REWRITING, None, model)] * rewrite
        elif message and layers[-1].stage == Stage.REWRITING:
            profile.check_carries(message.bits)
    stages = [layer.stage for layer in layers]
    if not layers:
        raise CountermarkError("name at least one key to mark with")
    if (model or rewrite) and Stage.REWRITING not in stages:
        raise CountermarkError("none of these keys has a model reword the text")
    for stage in set(Stage) - {Stage.WORDING}:
        if stages.count(stage) > 1:
            raise CountermarkError(
                f"two keys that mark by {stage.name.lower()} would undo each other"
            )
    if Stage.PAGES in stages and {Stage.SPACING, Stage.CHARACTERS} & set(stages):
        raise CountermarkError("setting pages would erase a spacing or character mark")
    return sorted(layers, key=lambda layer: layer.stage)


def check_all_remain(layers: Sequence[Layer], text: str) -> None:
    """The last layer has been checked already."""
    for layer in layers[:-1]:
        if not layer.is_in(text):
            raise CountermarkError(
                f"the later marks leave too little of key {layer.profile.name!r}'s: "
                "use fewer keys, a shorter payload or a longer text"
            )
