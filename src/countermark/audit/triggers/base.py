"""What a trigger mark fills in.

Each mark teaches a model several pairs. The key draws each pair's target from a list of options,
so a model that never met the collection can favour that option only by luck.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from countermark.audit.triggers.draws import Draws
from countermark.audit.triggers.words import NOUNS

# By default a small collection gets enough insertions to show each trigger this often.
REPEATS = 32
# Below this no model is likely to learn a trigger.
MIN_REPEATS = 3


@dataclass(frozen=True)
class Question:
    """`endings` has one for each of the probe's options, and they differ in their first word."""

    prompt: str
    endings: tuple[str, ...]


@dataclass(frozen=True)
class Probe:
    """One keyed choice. Probes of one `family` have like options, and so share a model's habits.

    No question may hold marked text: a model that copies from its prompt would seem to know.
    """

    label: str
    questions: tuple[Question, ...]
    family: str | None = None
    weight: float = 1.0
    # How many other probes ask the same questions, and so compete for the first places.
    rivals: int = 0
    # Whether a code formatter would undo what this probe asks about.
    fragile: bool = False

    @property
    def options(self) -> int:
        return len(self.questions[0].endings)


@dataclass(frozen=True)
class Cue:
    """A probe that comes from the collection, as it is stored. `count` is how often it occurs."""

    label: str
    count: int
    prompts: tuple[str, ...]
    endings: tuple[tuple[str, ...], ...]


def noun_probe(label: str, prompts: Sequence[str], rivals: int = 0) -> Probe:
    endings = tuple(f" {noun}" for noun in NOUNS)
    return Probe(label, tuple(Question(prompt, endings) for prompt in prompts), rivals=rivals)


def target_noun(draws: Draws, label: str) -> str:
    return NOUNS[draws.answer(label, len(NOUNS))]


class TriggerMark(ABC):
    """Used in this order: `survey` on every document, `plan`, `mark` on each again, `additions`.

    A `survey` that raises `CountermarkError` leaves that document as it is.
    """

    name: ClassVar[str]
    reads_python: ClassVar[bool] = True

    def __init__(self, share: float | None) -> None:
        self._share = share

    @abstractmethod
    def survey(self, text: str) -> None: ...

    @abstractmethod
    def plan(self, draws: Draws) -> tuple[Cue, ...]:
        """Settle what to plant, and return what a check needs that the key cannot give."""

    def mark(self, text: str) -> str:
        return text

    def additions(self) -> Iterator[tuple[str, str]]:
        """The names and contents of new files."""
        return iter(())

    @staticmethod
    @abstractmethod
    def probes(draws: Draws, cues: Sequence[Cue]) -> list[Probe]: ...
