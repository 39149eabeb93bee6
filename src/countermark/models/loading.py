"""The ways in to everything that needs torch, which is imported only when one is called."""

from typing import TYPE_CHECKING

from countermark.engines.sampling import Sampling
from countermark.errors import needs_extra
from countermark.text.document import Weigher

if TYPE_CHECKING:
    from countermark.models.causal_lm import LanguageModel


def load_model(model: "str | LanguageModel") -> "LanguageModel":
    """Load a causal model by name or folder, to pass to `generate` more than once."""
    with needs_extra("generate"):
        from countermark.models.causal_lm import LanguageModel
    return model if isinstance(model, LanguageModel) else LanguageModel(model)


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
