"""The models behind the wording schemes, at the versions on which marked text depends."""

from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from countermark.errors import ModelError, needs_extra
from countermark.nlp import encoder as embedding

MASKED_MODEL = "distilbert/distilbert-base-uncased"
_MASKED_MODEL_REVISION = "12040accade4e8a0f71eabdb258fecc2e7e948be"
_MASKED_MODEL_FILES = ("model.safetensors", "tokenizer.json")
PARSER, PARSER_VERSION = "en_core_web_sm", "3.8.0"


def missing(resource: str) -> ModelError:
    """The error for a model that `countermark resources` would install."""
    return ModelError(f"{resource} is not installed: run countermark resources")


def masked_model_files(*, download: bool = False) -> list[Path]:
    """The paths of the masked model's weights and tokenizer, in Hugging Face's cache."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        return [
            Path(
                hf_hub_download(
                    MASKED_MODEL,
                    file,
                    revision=_MASKED_MODEL_REVISION,
                    local_files_only=not download,
                )
            )
            for file in _MASKED_MODEL_FILES
        ]
    except LocalEntryNotFoundError:
        if download:
            raise ModelError(f"cannot download {MASKED_MODEL} from Hugging Face") from None
        raise missing(f"the masked language model {MASKED_MODEL}") from None


def has_parser() -> bool:
    """Whether spaCy's English parser is installed, at the very version that marks depend on."""
    return any(it.version == PARSER_VERSION for it in metadata.distributions(name=PARSER))


def _install_parser() -> None:
    with needs_extra("wording"):
        from spacy.cli.download import download
    try:
        download(f"{PARSER}-{PARSER_VERSION}", direct=True)
    except SystemExit:
        raise ModelError(
            f"pip could not install {PARSER} {PARSER_VERSION} from spaCy's releases on GitHub: "
            f"conda-forge has it too, as spacy-model-{PARSER}"
        ) from None


def install() -> Iterator[str]:
    """Fetch whatever is missing from its makers, and name each resource once it is ready."""
    masked_model_files(download=True)
    yield f"masked language model: {MASKED_MODEL}@{_MASKED_MODEL_REVISION}"
    yield f"sentence encoder: {embedding.pinned()}"
    if not has_parser():
        _install_parser()
    yield f"parser: {PARSER} {PARSER_VERSION}"
