"""The way in which a key's scheme has its model write: token by token, or by trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from countermark.engines.marker import Marker, check_options
from countermark.engines.sampling import Sampling
from countermark.kernels.arrays import Words
from countermark.keys.profile import Profile
from countermark.schemes.payload import Payload
from countermark.schemes.sentences.base import SentenceScheme
from countermark.schemes.tokens.duwak import Duwak
from countermark.text.conversation import Prompt

if TYPE_CHECKING:
    from countermark.engines.language_model import Completion, LanguageModel, OnStep


@dataclass(frozen=True)
class Writer:
    """Making one refuses a bad call, before any model is loaded.

    `payload` is checked then. Each prompt brings the one that is written, which may be another.
    """

    profile: Profile
    sampling: Sampling
    payload: Payload | None = None
    within: int | None = None
    keys_searched: int = 1
    sentences: int | None = None

    def __post_init__(self) -> None:
        self.check(self.payload)

    def check(self, payload: Payload | None) -> None:
        """Refuse a payload that cannot be written with this key and these settings."""
        if isinstance(self.profile.scheme, SentenceScheme):
            check_options(self.profile, payload, self.within, self.sampling.greedy)
        else:
            self._marker(payload, ())

    def _marker(self, payload: Payload | None, end_tokens: Sequence[int]) -> Marker:
        return Marker(
            self.profile,
            payload=payload,
            within=self.within,
            keys_searched=self.keys_searched,
            greedy=self.sampling.greedy,
            end_tokens=end_tokens,
            searches=True,
        )

    def complete(
        self,
        model: "LanguageModel",
        prompts: Sequence[Prompt],
        payloads: Sequence[Payload | None],
        seeds: Words,
        *,
        log_probabilities: bool,
        on_step: "OnStep | None",
    ) -> "list[Completion]":
        from countermark.engines.contrast_writer import complete_with_contrast
        from countermark.engines.sentence_writer import SentenceWriter

        scheme, sampling = self.profile.scheme, self.sampling
        if isinstance(scheme, SentenceScheme):
            writer = SentenceWriter(model, scheme, self.profile.keys[0], sampling, self.sentences)
            return writer.complete(prompts, seeds, on_step)
        markers = {it: self._marker(it, model.end_tokens) for it in set(payloads)}
        marker = markers[payloads[0]]
        if isinstance(scheme, Duwak):
            return complete_with_contrast(
                model, prompts, sampling, seeds, marker=marker, on_step=on_step
            )
        return model.complete(
            prompts,
            sampling,
            seeds,
            marker=marker if len(markers) == 1 else [markers[it] for it in payloads],
            log_probabilities=log_probabilities,
            on_step=on_step,
        )
