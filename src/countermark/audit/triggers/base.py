"""What the trigger marks share: the keyed choices, the pairs, and the interface of a mark.

A mark teaches a model several pairs of a trigger and a target. The key draws each target uniformly
from a list of options, so a model that never met the collection favours that option only by luck.
Marked collections depend on every purpose string here, and on the order of `NOUNS`.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from countermark.keys.profile import Profile
from countermark.schemes.subkeys import subkey

T = TypeVar("T")


class KeyedPrng:
    """Pseudorandom choices that only the key's holder can repeat.

    Choices with different purposes, or different salts, are independent.
    """

    def __init__(self, profile: Profile, salt: str) -> None:
        if profile.is_partial:
            profile.check_can_mark()
        # The innermost key is the one that no export holds.
        self._key = subkey(profile.keys[-1], f"triggers/{salt}")

    def _number(self, purpose: str) -> int:
        return int.from_bytes(subkey(self._key, purpose))

    def choice(self, purpose: str, options: Sequence[T]) -> T:
        return options[self._number(f"choice/{purpose}") % len(options)]

    def answer(self, label: str, options: int) -> int:
        """The index of a pair's target among its options. No question may depend on it."""
        return self._number(f"answer/{label}") % options

    def stream(self, purpose: str) -> random.Random:
        """A seeded generator, for choices that no audit has to repeat."""
        return random.Random(self._number(f"stream/{purpose}"))


# The words of triggers and targets.

NOUNS = tuple(
    """
    anchor apple arch arrow attic bacon badge balloon banana banner barn barrel basket beach bean
    bear beard bee beetle bell belt bench bicycle blade blanket boat bolt bone boot bottle bowl
    bread brick bridge broom brush bubble bucket butter cabin cable cake camel candle cannon canoe
    canyon carpet carrot castle cave chair chalk cheese cherry chest chicken cliff cloak coal coat
    coconut coffee coin comet copper coral corn cotton couch crab crane cream creek crow crown
    crystal curtain cushion dagger deer desert diamond dolphin donkey dove dragon drum duck eagle
    egg elbow elephant farm feather fence ferry flame flour flower fog forest fountain fox frog
    frost garden garlic ginger glacier glove goat goose granite grape gravel guitar hammer harbor
    hat hawk hedge helmet hill honey horn horse hut island ivory jacket jar jelly jewel jungle
    kettle kitten knife knot ladder lake lamb lamp lantern lawn leather lemon lime lion lizard
    lobster magnet mango maple marble marsh milk mint monkey moon moss moth mountain mushroom nail
    needle oak ocean olive onion orange oven owl paddle palm peach peanut pear pearl pencil pepper
    piano pig pigeon pillow pine planet plum pond pony potato pumpkin rabbit raft raven ribbon rice
    river robe rocket rope rose saddle sail salad salmon salt sand scarf shark sheep shovel silk
    silver snake snow soap soup spear spider sponge spoon squirrel statue stone stove straw sugar
    swamp sword tea temple tent thunder tiger timber toast tomato torch tower tractor trout trumpet
    tunnel turtle umbrella valley velvet violin volcano wagon whale wheat whistle wolf wool
    """.split()  # noqa: SIM905
)


def invented_word(prng: KeyedPrng, purpose: str) -> str:
    """Seven letters that can be spoken, and are all but sure to mean nothing."""
    alphabets = ("bdfgklmnprstvz", "aeiou")
    return "".join(prng.choice(f"{purpose}/{place}", alphabets[place % 2]) for place in range(7))


# Pairs, and the marks that plant them.

# By default a small collection gets enough insertions to show each trigger this number of times.
REPEATS = 32
# With fewer repeats than this, no model is likely to learn a trigger.
MIN_REPEATS = 3


@dataclass(frozen=True)
class Question:
    """A prompt that ends in a trigger, and one ending for each option. Their first words differ."""

    prompt: str
    endings: tuple[str, ...]


@dataclass(frozen=True)
class TriggerPair:
    """A trigger and the options for its target, as questions to put to a suspect.

    Pairs of one `family` have similar options, so a model's general preference among those can be
    subtracted. No question may hold marked text: a model that copies from its prompt would seem to
    know.
    """

    label: str
    questions: tuple[Question, ...]
    family: str | None = None
    weight: float = 1.0
    # How many other pairs ask the same questions, and so compete for the top ranks.
    rivals: int = 0
    # Whether a code formatter would undo this pair.
    fragile: bool = False

    @property
    def options(self) -> int:
        return len(self.questions[0].endings)


@dataclass(frozen=True)
class Cue:
    """The stored form of a pair whose trigger was found in the collection, `count` times."""

    label: str
    count: int
    prompts: tuple[str, ...]
    endings: tuple[tuple[str, ...], ...]


def noun_pair(label: str, prompts: Sequence[str], rivals: int = 0) -> TriggerPair:
    """A pair whose options are the `NOUNS`."""
    endings = tuple(f" {noun}" for noun in NOUNS)
    return TriggerPair(label, tuple(Question(prompt, endings) for prompt in prompts), rivals=rivals)


def target_noun(prng: KeyedPrng, label: str) -> str:
    return NOUNS[prng.answer(label, len(NOUNS))]


class TriggerMark(ABC):
    """One way to plant pairs in a collection.

    It is used in this order: `survey` on every document, `plan`, `mark` on each again, `additions`.
    """

    name: ClassVar[str]
    reads_python: ClassVar[bool] = True

    def __init__(self, share: float | None) -> None:
        self._share = share

    @abstractmethod
    def survey(self, text: str) -> None:
        """Take note of one document. Raising `InputError` leaves that document unmarked."""

    @abstractmethod
    def plan(self, prng: KeyedPrng) -> tuple[Cue, ...]:
        """Decide what to plant, and return the pairs that an audit cannot derive from the key."""

    def mark(self, text: str) -> str:
        """One document with the mark in it."""
        return text

    def additions(self) -> Iterator[tuple[str, str]]:
        """The names and contents of new files."""
        return iter(())

    @staticmethod
    @abstractmethod
    def pairs(prng: KeyedPrng, cues: Sequence[Cue]) -> list[TriggerPair]:
        """The pairs that an audit asks about."""
