"""Context-aware lexical substitution (Yang et al.): a masked language model picks the words."""

from typing import ClassVar

from countermark.schemes.wording.judged import JudgedScheme
from countermark.schemes.wording.lexicon import whole_lexicon


class Cals(JudgedScheme):
    name: ClassVar[str] = "cals"

    def is_anchor(self, token: str) -> bool:
        return whole_lexicon().is_settled(token)
