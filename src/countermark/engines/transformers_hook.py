"""The transformers adapter: a `watermarking_config` that marks a user's own `model.generate`.

Some transformers calls would drop that argument and write unmarked text. `install_guards` makes
those calls fail instead.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from packaging.specifiers import SpecifierSet
from transformers import GenerationConfig, LogitsProcessor
from transformers.generation.configuration_utils import BaseWatermarkingConfig
from transformers.modeling_outputs import CausalLMOutputWithPast

from countermark.engines import torch_marker
from countermark.engines.sampling import is_greedy
from countermark.errors import CountermarkError, MissingExtraError
from countermark.kernels.arrays import Ints
from countermark.keys.profile import Profile
from countermark.schemes.interfaces import Goal, Marker
from countermark.text.tokenizer import Tokenizer

# As in pyproject.toml. The lowest is the one that vLLM 0.32 installs.
SUPPORTED = ">=5.19,<6"

# A model's argument and output field for its attention cache. Releases that know only the older
# name ignore the newer one without an error, and later ones deprecate the older.
CACHE_ARGUMENT = (
    "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"
)


CONTINUOUS_BATCHING = (
    "transformers' continuous batching, which generate_batch uses, hides the history that marking "
    "needs: pass a padded batch to model.generate with watermarking_config, or use the vLLM plug-in"
)
_ARGUMENT = "watermarking_config"


def check_version() -> None:
    """Refuse an unsupported transformers, which an install without extras leaves in place."""
    if not SpecifierSet(SUPPORTED).contains(transformers.__version__, prereleases=True):
        raise MissingExtraError(
            f"this needs transformers{SUPPORTED}, and {transformers.__version__} is installed: "
            f'run {sys.executable} -m pip install "transformers{SUPPORTED}"'
        )


def _is_ours(mark: object) -> bool:
    return hasattr(mark, "countermark_key")


def _is_in_config(config: object) -> bool:
    return _is_ours(getattr(config, _ARGUMENT, None))


def _is_in_call(options: Mapping[str, Any]) -> bool:
    """Whether these arguments of `model.generate` hold a watermark."""
    return _is_ours(options.get(_ARGUMENT)) or _is_in_config(options.get("generation_config"))


def _check_batching(model: Any, /, *arguments: Any, **options: Any) -> None:
    """Refuse continuous batching if the call or the model holds one of our watermarks."""
    # Unlike `generate`, continuous batching ignores the model's own config when it is given
    # another, and ignores both when the model has a persistent manager.
    if _is_in_call(options) or any(map(_is_in_config, (model.generation_config, *arguments))):
        raise CountermarkError(CONTINUOUS_BATCHING)


def _check_pipeline(pipeline: Any, /, *_: Any, **options: Any) -> None:
    """Refuse a pipeline call that would not pass our watermark on to its model."""
    if _is_ours(mark := options.get(_ARGUMENT)):
        # Multimodal pipelines give unknown arguments to their preprocessor.
        if not _is_in_call(pipeline._sanitize_parameters(**{_ARGUMENT: mark})[1]):
            raise CountermarkError(
                "this pipeline does not pass watermarking_config to its model: give it to "
                "pipeline(...), or set model.generation_config.watermarking_config"
            )
        return
    # Releases keep a pipeline's own settings in one or the other of these.
    state = vars(pipeline)
    made_with_mark = _is_in_call(state.get("_generate_kwargs", {})) or _is_in_call(state)
    call = options | (options.get("generate_kwargs") or {})
    replaced = "generation_config" in call and not _is_in_call(call)
    if made_with_mark and replaced and not _is_in_config(pipeline.model.generation_config):
        raise CountermarkError(
            "this call's generation_config replaces the pipeline's watermark: set its "
            "watermarking_config too"
        )


def _guard(owner: type, name: str, check: Callable[..., None]) -> None:
    method = getattr(owner, name)

    @wraps(method)
    def guarded(*arguments: Any, **options: Any) -> Any:
        check(*arguments, **options)
        return method(*arguments, **options)

    setattr(owner, name, guarded)


@cache
def install_guards() -> None:
    """Wrap, once, the transformers methods that would silently drop a watermark.

    They never touch the object that they drop, so it cannot refuse by itself. A call that involves
    no watermark of ours is passed on unchanged.
    """
    from transformers import ContinuousMixin, Pipeline

    _guard(ContinuousMixin, "generate_batch", _check_batching)
    _guard(ContinuousMixin, "init_continuous_batching", _check_batching)
    _guard(Pipeline, "__call__", _check_pipeline)


def end_tokens(config: GenerationConfig) -> list[int]:
    """The config's end tokens as a list. transformers allows none, one or several."""
    return (
        [] if config.eos_token_id is None else torch.as_tensor(config.eos_token_id).ravel().tolist()
    )


class MarkProcessor(LogitsProcessor):
    """The logits processor for one `generate` call. Its first `input_ids` are the prompt."""

    def __init__(self, marker: Marker, *, in_place: bool) -> None:
        self._marker = marker
        self._in_place = in_place
        self._seeds: torch_marker.Seeds | None = None
        self._prompt_length = 0
        self._prompts: Ints | None = None

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        if self._seeds is None:
            self._prompt_length = input_ids.shape[1]
            self._prompts = input_ids.numpy(force=True).astype(np.int64)
            # From torch, so that torch.manual_seed makes marked text repeatable.
            drawn = torch.randint(2**63 - 1, (len(input_ids),), device="cpu")
            self._seeds = torch_marker.placed_seeds(drawn.numpy().view(np.uint64), scores)
        scores = scores if self._in_place else scores.clone()
        # Slicing is several times faster in NumPy than in torch.
        tokens = input_ids.numpy() if input_ids.is_cpu else input_ids
        torch_marker.step(
            self._marker, tokens[:, self._prompt_length :], scores, self._seeds, self._prompts
        )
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
class WatermarkConfig(BaseWatermarkingConfig):
    """A key and a goal, to pass to transformers as `watermarking_config=`.

    Its processor runs after temperature, top-k and top-p. transformers copies, prints and saves
    this object, so the key is held in slots and kept out of its `__dict__`.
    """

    __slots__ = ("_checked_models", "_marker", "_profile")

    def __init__(
        self,
        profile: Profile,
        *,
        payload: str | None = None,
        recipient: str | None = None,
        within: int | None = None,
        keys_searched: int = 1,
    ) -> None:
        check_version()
        install_guards()
        self.countermark_key = profile.name
        self._profile = profile
        parsed = profile.chosen_payload(payload, recipient)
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
        # transformers gives no hook the sampling settings, so they are read from the local
        # variables of the method that calls this one. If they are not there, the call is refused.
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
