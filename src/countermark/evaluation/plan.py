"""What an evaluation is to measure."""

from collections.abc import Sequence
from dataclasses import dataclass

from countermark.engines.sampling import Sampling
from countermark.errors import require
from countermark.evaluation.rewrites import Rewrites
from countermark.keys.profile import Profile
from countermark.models.conversation import Prompt

MIN_LENGTH = 10


@dataclass(frozen=True)
class Arm:
    """A key with its steering (`within`) and payload, to compare with others and with no mark."""

    profile: Profile
    within: int | None = None
    payload: str | None = None

    @property
    def label(self) -> str:
        within = f" within {self.within}" if self.within else ""
        return self.profile.name + within + (f" payload {self.payload}" if self.payload else "")


@dataclass(frozen=True)
class Plan:
    """The settings of an evaluation: which `arms` reply to which `prompts`, and what is measured.

    `model` replaces the keys' own. The judge and paraphraser are asked at `endpoint`, if set.
    Replies are generated to the longest of `lengths`, and the shorter lengths are their prefixes.
    `judged` caps how many replies of an arm go to the judge and to the paraphraser.

    `sentences` cuts each reply after that number of sentences, and it then counts at any greater
    length. `code` also tests each reply's first fenced block alone, which is then all that the
    entropy model reads. `with_prompt` shows it the prompts. The rest are the options of `eval`.
    """

    arms: Sequence[Arm]
    prompts: Sequence[Prompt]
    lengths: Sequence[int] = (25, 50, 100, 200)
    temperature: float = Sampling.temperature
    full_length: bool = False
    seed: int = 0
    model: str | None = None
    baseline: bool = True
    second_model: str | None = None
    entropy_model: str | None = None
    judge: str | None = None
    robustness: bool = False
    paraphraser: str | None = None
    judged: int = 100
    endpoint: str | None = None
    human_text: str | None = None
    batch_size: int = 64
    sentences: int | None = None
    code: bool = False
    with_prompt: bool = False
    tasks: int = 0
    diversity: bool = False
    rewrites: Rewrites | None = None

    def __post_init__(self) -> None:
        latest = max((arm.within or 0 for arm in self.arms), default=0)
        require(
            (self.arms and self.prompts, "an evaluation needs a key that generates, and a prompt"),
            (min(self.lengths, default=0) >= MIN_LENGTH, f"lengths start at {MIN_LENGTH} tokens"),
            # Generation would bring the deadline forward, and the arm would measure another one.
            (latest <= max(self.lengths, default=0), f"within {latest} needs a length that long"),
            (min(self.batch_size, self.judged) >= 1, "counts must be at least 1"),
            (self.sentences is None or self.sentences >= 1, "counts must be at least 1"),
            (self.tasks >= 0, "the number of tasks cannot be negative"),
            (self.entropy_model or not self.with_prompt, "prompts are for the entropy model"),
            (self.robustness or self.human_text is None, "human text is used only for robustness"),
            (self.baseline or not self.judge, "the judge needs the unmarked baseline"),
            (self.judge or self.paraphraser or not self.endpoint, "name a model at the endpoint"),
        )

    @property
    def sampling(self) -> Sampling:
        longest = max(self.lengths)
        return Sampling(longest, longest if self.full_length else 0, self.temperature)
