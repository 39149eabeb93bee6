"""The settings of the `words` scheme, and what it builds from a key."""

from collections.abc import Sequence

from pydantic import Field

from countermark.schemes.base import Scheme
from countermark.schemes.interfaces import Goal, Issued, KeyMaterial, Marker, SchemeDetector
from countermark.schemes.payload import RECIPIENT_BITS
from countermark.schemes.subkeys import subkey
from countermark.schemes.tokens.gumbel import Gumbel
from countermark.schemes.words.detector import WordDetector
from countermark.schemes.words.keyed import KeyedWords
from countermark.schemes.words.marker import WordMarker


class WordGumbel(Scheme):
    """The Gumbel-max watermark (Aaronson, 2022) on words instead of tokens, with two nested keys.

    The key chooses how the next word begins, whatever its case, markup or spacing. The outer key
    hashes one or two words before it, so it survives edits, but enough marked text gives it away.
    The inner key hashes four, and shows that the text is authentic.

    Each reply uses one of `tables` independent PRFs, drawn at random, so that a key does not fix
    the answer to a question. Detection tries them all, which multiplies its p-value by `tables`.
    """

    name = "words"
    needs_model = True
    hashes_contexts = True
    has_token_payloads = True
    built_in_payload_bits = (RECIPIENT_BITS,)
    outer_is_learnable = True

    tables: int = Field(default=8, ge=1, le=64)

    @property
    def layer_names(self) -> tuple[str, ...]:
        return ("outer", "inner")

    def keyed(self, key: KeyMaterial, payload_bits: int = 0) -> KeyedWords:
        # A payload search is too slow to repeat for each table.
        return KeyedWords(key, payload_bits, 1 if payload_bits else self.tables)

    def build_detector(self, key: KeyMaterial, issued: Issued) -> SchemeDetector:
        return WordDetector(self, key, issued)

    def build_marker(self, key: KeyMaterial, goal: Goal) -> Marker:
        return WordMarker(self, key, goal)

    def for_audits(self, keys: Sequence[bytes]) -> tuple[Scheme, tuple[bytes, ...]]:
        """An audit needs every draw to be fresh, and one-word contexts recur all over a corpus."""
        return Gumbel(), tuple(subkey(key, "audits") for key in keys)
