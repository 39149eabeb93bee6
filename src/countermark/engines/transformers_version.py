"""The transformers releases that Countermark supports, and what differs between them."""

import sys

import transformers
from packaging.specifiers import SpecifierSet
from transformers.modeling_outputs import CausalLMOutputWithPast

from countermark.errors import CountermarkError

# As in pyproject.toml. The lowest is the one that vLLM 0.32 installs.
SUPPORTED = ">=5.19,<6"

# A model's argument and output field for its attention cache. Releases that know only the older
# name ignore the newer one without an error, and later ones deprecate the older.
CACHE = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"


def check_version() -> None:
    """Refuse an unsupported transformers, which an install without extras leaves in place."""
    if not SpecifierSet(SUPPORTED).contains(transformers.__version__, prereleases=True):
        raise CountermarkError(
            f"this needs transformers{SUPPORTED}, and {transformers.__version__} is installed: "
            f'run {sys.executable} -m pip install "transformers{SUPPORTED}"'
        )
