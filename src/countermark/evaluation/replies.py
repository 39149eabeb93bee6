"""The steps of an evaluation that need a model: writing, scoring, judging and paraphrasing."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from countermark.engines.sampling import row_seeds
from countermark.errors import ModelError
from countermark.evaluation.cache import Cache, code_stamp, model_stamp
from countermark.evaluation.plan import Arm, Plan
from countermark.generation.generator import Generator
from countermark.keys.profile_file import profile_digest
from countermark.models.causal_lm import LanguageModel
from countermark.models.conversation import Completion, Prompt, without_reasoning
from countermark.models.endpoint import Endpoint
from countermark.models.scoring import EntropyWeigher, reply_log_probabilities
from countermark.text.document import Weighed, Weigher

# A batch of this size with no text at all is the server's fault, and is not cached as a result.
EMPTY_REPLIES_LIMIT = 8


@dataclass(frozen=True)
class RecordedReply:
    """The reply to prompt `number`, with all that the metrics need of it.

    `discarded` counts tokens that rejection sampling drew and threw away. `second` holds the end
    offset and log-probability of each token under the plan's second model. `whole` says that it was
    cut after the plan's number of sentences, and so counts at every length.
    """

    number: int
    prompt: Prompt
    text: str
    tokens: list[int]
    log_probabilities: list[float]
    discarded: int = 0
    second: Sequence[tuple[int, float]] = ()
    whole: bool = False

    def reaches(self, length: int) -> bool:
        return self.whole or len(self.tokens) >= length


def _stored(readout: list[Any], text: str) -> Weighed:
    """A `Weigher`'s result, from its cached form."""
    return np.array(readout[0], np.int64), *map(np.array, readout[1:])


class CachedModels:
    """Runs a plan's models through the cache. A model is loaded only when a result is missing."""

    def __init__(self, plan: Plan, results: Cache) -> None:
        self._plan, self._results = plan, results
        self._load, self._endpoint = cache(LanguageModel), cache(Endpoint)
        # Taken now, because the files may be edited while the code that was loaded still runs.
        modules = {__name__, *(type(arm.profile.scheme).__module__ for arm in plan.arms)}
        self._code = {module: code_stamp(module) for module in modules}

    def changed(self, **settings: Any) -> Self:
        """The same models and cache, for a plan with other settings."""
        other = copy(self)
        other._plan = replace(self._plan, **settings)
        return other

    def _stamp(self, model: str, arm: Arm | None = None) -> list[Any]:
        """All that a result depends on, apart from the plan."""
        stamp = [self._code[__name__], *model_stamp(model)]
        if arm:
            key = arm.profile
            # Steering aims higher for each payload length that detection searches.
            stamp += [self._code[type(key.scheme).__module__], key.payload_bits]
            stamp += [profile_digest(key), arm.within, arm.payload]
        return stamp

    def replies(self, model: str, arm: Arm | None) -> list[RecordedReply]:
        """One attempt for each prompt, unmarked if there is no arm."""
        plan = self._plan
        settings = ["write", self._stamp(model, arm), asdict(plan.sampling), plan.seed]
        if arm and arm.profile.scheme.unit == "sentences":
            settings.append(plan.sentences)

        def write(batch: list[tuple[int, Prompt]]) -> list[dict[str, Any]]:
            numbers, prompts = zip(*batch, strict=True)
            return [asdict(reply) for reply in self._complete(model, arm, numbers, prompts)]

        label, numbered = arm.label if arm else "unmarked", list(enumerate(plan.prompts))
        rows = self._results.each(f"Writing: {label}", settings, numbered, write)
        if name := plan.second_model:
            scores = self._results.each(
                f"Second model: {label}",
                ["score", self._stamp(name)],
                [(prompt, row["text"]) for prompt, row in zip(plan.prompts, rows, strict=True)],
                lambda batch: [reply_log_probabilities(self._load(name), *pair) for pair in batch],
            )
            rows = [row | {"second": score} for row, score in zip(rows, scores, strict=True)]
        return [RecordedReply(*item, **row) for item, row in zip(numbered, rows, strict=True)]

    def ask(
        self, stage: str, model: str, prompts: Sequence[str], *, max_tokens: int, temperature: float
    ) -> list[str]:
        """Each prompt's answer without reasoning. It is empty if the model gave none."""
        url = self._plan.endpoint
        # A server's answers were paid for and do not depend on our code, so they get no code stamp.
        settings = ["ask", url, model if url else self._stamp(model), max_tokens, temperature]
        options: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature}
        paid: dict[str, str] = {}

        def note(replies: Mapping[str, list[str]]) -> None:
            paid.update((prompt, it) for prompt in replies for it in replies[prompt] if it)

        def ask(batch: list[str]) -> list[str]:
            if not url:
                return self._load(model).ask(batch, **options)
            endpoint = self._endpoint(url, model)
            replies = endpoint.ask(batch, on_replies=note, **options)
            if not any(replies) and len(batch) >= min(len(prompts), EMPTY_REPLIES_LIMIT):
                [(cause, _)] = endpoint.unanswered.most_common(1)
                raise ModelError(f"{model} gave no text: each reply {cause}")
            return replies

        try:
            return list(map(without_reasoning, self._results.each(stage, settings, prompts, ask)))
        except BaseException:
            # The cache stores whole batches, so the replies of the broken one are added here.
            self._results.each(stage, settings, list(paid), lambda batch: [*map(paid.get, batch)])
            raise

    def weighers(self, label: str, replies: Sequence[RecordedReply]) -> list[Weigher]:
        """An entropy weigher for each reply, which also serves that reply's prefixes."""
        plan, model = self._plan, self._plan.entropy_model
        assert model

        def read(prompt: Prompt | None, text: str) -> list[Any]:
            weigher = EntropyWeigher(self._load(model), prompt, plan.temperature)
            return [column.tolist() for column in weigher(text)]

        readouts = self._results.each(
            f"Weighing: {label}",
            ["weigh", self._stamp(model), plan.temperature],
            [(reply.prompt if plan.with_prompt else None, reply.text) for reply in replies],
            lambda batch: [read(*pair) for pair in batch],
        )
        return [partial(_stored, readout) for readout in readouts]

    def _complete(
        self, model: str, arm: Arm | None, numbers: Sequence[int], prompts: Sequence[Prompt]
    ) -> list[Completion]:
        plan = self._plan
        if arm is None:
            seeds = row_seeds(plan.seed, numbers)
            return self._load(model).complete(prompts, plan.sampling, seeds, log_probabilities=True)
        generator = Generator(
            arm.profile,
            plan.sampling,
            model=self._load(model),
            within=arm.within,
            payload=arm.payload,
            attempts=1,
            sentences=plan.sentences,
        )
        replies = generator.run(
            prompts,
            seed=plan.seed,
            batch_size=len(prompts),
            log_probabilities=True,
            numbers=numbers,
        )
        return [reply.completion for reply in replies]
