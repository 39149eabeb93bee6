"""The ways in to everything that needs torch, which is imported only when one is called."""

from typing import TYPE_CHECKING

from countermark.engines.sampling import Sampling
from countermark.errors import needs_extra
from countermark.keys.keyring import as_profile
from countermark.keys.profile import Profile
from countermark.text.document import Weigher

if TYPE_CHECKING:
    from countermark.engines.transformers_hook import Watermark
    from countermark.models.causal_lm import LanguageModel


def load_model(model: "str | LanguageModel") -> "LanguageModel":
    """Load a causal model by name or folder, to pass to `generate` more than once."""
    with needs_extra("generate"):
        from countermark.models.causal_lm import LanguageModel
    return model if isinstance(model, LanguageModel) else LanguageModel(model)


def watermark(
    profile: Profile | str,
    *,
    payload: str | None = None,
    within: int | None = None,
    keys_searched: int = 1,
) -> "Watermark":
    """The value for `model.generate(..., watermarking_config=...)` in transformers.

    The options are those of `generate`. One object serves any number of calls and threads.
    """
    with needs_extra("generate"):
        from countermark.engines.transformers_hook import Watermark
    return Watermark(
        as_profile(profile), payload=payload, within=within, keys_searched=keys_searched
    )


def entropy_weigher(
    model: "str | LanguageModel",
    *,
    prompt: str | None = None,
    temperature: float = Sampling.temperature,
) -> Weigher:
    """The value for `detect(..., weigher=...)`. Any small causal model will do.

    `sweet` and `duwak` do best with the model, `prompt` and `temperature` that wrote the text.
    """
    with needs_extra("generate"):
        from countermark.models.scoring import EntropyWeigher
    return EntropyWeigher(load_model(model), prompt, temperature)
