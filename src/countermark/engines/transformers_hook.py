"""The one argument that marks a user's own `model.generate`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache
from transformers import GenerationConfig, LogitsProcessor
from transformers.generation.configuration_utils import BaseWatermarkingConfig

from countermark.engines import torch_marker
from countermark.engines.sampling import is_greedy
from countermark.engines.transformers_guards import CONTINUOUS_BATCHING, install_guards
from countermark.engines.transformers_version import check_version
from countermark.errors import CountermarkError
from countermark.keys.profile import Profile
from countermark.schemes.interfaces import Goal, Marker
from countermark.schemes.payload import Payload
from countermark.text.tokenizer import Tokenizer


def end_tokens(config: GenerationConfig) -> list[int]:
    return (
        [] if config.eos_token_id is None else torch.as_tensor(config.eos_token_id).ravel().tolist()
    )


class MarkProcessor(LogitsProcessor):
    """Serves one `generate` call. What it is first called with is the prompt."""

    def __init__(self, marker: Marker, *, in_place: bool) -> None:
        self._marker = marker
        self._in_place = in_place
        self._seeds: torch_marker.Seeds | None = None
        self._prompt_length = 0

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        if self._seeds is None:
            self._prompt_length = input_ids.shape[1]
            # From torch, so that torch.manual_seed makes marked text repeatable.
            drawn = torch.randint(2**63 - 1, (len(input_ids),), device="cpu")
            self._seeds = torch_marker.placed_seeds(drawn.numpy().view(np.uint64), scores)
        scores = scores if self._in_place else scores.clone()
        # NumPy slices several times sooner.
        tokens = input_ids.numpy() if input_ids.is_cpu else input_ids
        torch_marker.step(self._marker, tokens[:, self._prompt_length :], scores, self._seeds)
        return scores


def _check_decoding(config: GenerationConfig, marker: Marker) -> None:
    if (config.num_beams or 1) > 1 and (marker.distortion_free or marker.goal.within):
        raise CountermarkError("beam search can be marked only by a green list, without within")
    if config.do_sample and is_greedy(config.temperature, config.top_k, config.top_p, config.min_p):
        raise CountermarkError(
            "this temperature, top_k, top_p or min_p leaves no choice to mark: use do_sample=False"
        )
    if config.assistant_ensemble_weight is not None:
        raise CountermarkError("assistant_ensemble_weight accepts tokens that the mark ruled out")


@dataclass(repr=False, eq=False, init=False)
class Watermark(BaseWatermarkingConfig):
    """Pass as `watermarking_config=`, which runs after temperature, top-k and top-p.

    transformers copies, prints and saves this object, so the profile is kept out of its `__dict__`.
    """

    __slots__ = ("_checked_models", "_marker", "_profile")

    def __init__(
        self,
        profile: Profile,
        *,
        payload: str | None = None,
        within: int | None = None,
        keys_searched: int = 1,
    ) -> None:
        check_version()
        install_guards()
        self.countermark_key = profile.name
        self._profile = profile
        parsed = None if payload is None else Payload.parse(payload)
        self._marker = profile.marker(Goal(parsed, within, keys_searched))
        self._checked_models = {profile.model}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        # `torch.save` and Trainer pickle generation configs into files that get published.
        raise CountermarkError(
            "a watermark holds its key's secret, so it is not pickled: make one in each process"
        )

    def validate(self) -> None:
        """transformers asks for this. The key and the goal were checked when this was made."""

    def construct_processor(self, vocab_size: int, device: Any = None) -> MarkProcessor:
        # transformers passes no sampling settings, and has no other hook that gets them. They are
        # at hand in the method that calls this one. Without them, nothing is generated.
        names = sys._getframe(1).f_locals
        config = names.get("generation_config")
        if not isinstance(config, GenerationConfig) or config.watermarking_config is not self:
            raise CountermarkError(
                "cannot see this call's sampling settings: pass the watermark to model.generate "
                "as watermarking_config"
            )
        if names.get("input_ids_seq_length") is None:
            raise CountermarkError(CONTINUOUS_BATCHING)
        self._check_tokenizer(getattr(names.get("self"), "name_or_path", ""))
        _check_decoding(config, self._marker)
        marker = self._marker.for_engine(greedy=not config.do_sample, end_tokens=end_tokens(config))
        # The raw logits that `output_logits` returns can be the very tensor that is passed in.
        return MarkProcessor(marker, in_place=not config.output_logits)

    def _check_tokenizer(self, model: str) -> None:
        """A model other than the key's own is checked by the tokenizer that came with it."""
        if not model or model in self._checked_models:
            return
        path: object = Path(model, "tokenizer.json")
        if not Path(model).is_dir():
            path = try_to_load_from_cache(model, "tokenizer.json")
        if isinstance(path, str | Path) and Path(path).exists():
            vocabulary = Tokenizer.from_json(Path(path).read_bytes()).vocabulary
            self._profile.check_vocabulary(vocabulary, model)
        self._checked_models.add(model)
