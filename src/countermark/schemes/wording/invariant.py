"""Yoo et al.: each bit is tied to a keyword, which an edit that keeps the meaning must leave."""

from typing import ClassVar

from countermark.nlp.masked_lm import masked_model
from countermark.schemes.wording.judged import JudgedScheme
from countermark.schemes.wording.lexicon import whole_lexicon

# In the model's vocabulary, the thousand commonest words come before this number.
_FIRST_RARE = 3000


class Invariant(JudgedScheme):
    name: ClassVar[str] = "invariant"

    def is_anchor(self, token: str) -> bool:
        """Names, numbers and terms: what is rare, and has no stand-in."""
        if token[0].isdigit():
            return True
        is_rare = masked_model().vocabulary.get(token, _FIRST_RARE) >= _FIRST_RARE
        return is_rare and len(token) > 2 and "'" not in token and whole_lexicon().is_settled(token)
