"""spaCy's dependency parser, at the one version on which marked text depends."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from countermark.errors import needs_extra
from countermark.nlp.resources import PARSER, PARSER_VERSION, has_parser, missing

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc


@cache
def _pipeline() -> "Language":
    with needs_extra("wording"):
        import spacy
    if not has_parser():
        raise missing(f"the parser {PARSER} {PARSER_VERSION}")
    return spacy.load(PARSER, exclude=["lemmatizer", "senter"])


def parse(sentences: Sequence[str]) -> "list[Doc]":
    """Parse each sentence alone, so that an edit to one changes the parse of no other."""
    return list(_pipeline().pipe(sentences, batch_size=64)) if sentences else []
