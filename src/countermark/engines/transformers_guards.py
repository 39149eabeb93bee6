"""Errors for the transformers calls that would drop a watermark and write unmarked text.

These calls never touch the object that they drop, so it cannot object by itself. Instead they are
wrapped, once, when the first watermark is made. A call that involves none of ours is passed on as
it is.
"""

from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Any

from countermark.errors import CountermarkError

CONTINUOUS_BATCHING = (
    "transformers' continuous batching, which generate_batch uses, hides the history that marking "
    "needs: pass a padded batch to model.generate with watermarking_config, or use the vLLM plug-in"
)
_ARGUMENT = "watermarking_config"


def _is_ours(mark: object) -> bool:
    return hasattr(mark, "countermark_key")


def _is_in_config(config: object) -> bool:
    return _is_ours(getattr(config, _ARGUMENT, None))


def _is_in_call(options: Mapping[str, Any]) -> bool:
    """Whether these arguments of `model.generate` hold a watermark."""
    return _is_ours(options.get(_ARGUMENT)) or _is_in_config(options.get("generation_config"))


def _check_batching(model: Any, /, *arguments: Any, **options: Any) -> None:
    # Unlike `generate`, continuous batching ignores the model's own config when it is given
    # another, and ignores both when the model has a persistent manager.
    if _is_in_call(options) or any(map(_is_in_config, (model.generation_config, *arguments))):
        raise CountermarkError(CONTINUOUS_BATCHING)


def _check_pipeline(pipeline: Any, /, *_: Any, **options: Any) -> None:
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
    from transformers import ContinuousMixin, Pipeline

    _guard(ContinuousMixin, "generate_batch", _check_batching)
    _guard(ContinuousMixin, "init_continuous_batching", _check_batching)
    _guard(Pipeline, "__call__", _check_pipeline)
