"""Encoding and decoding in mid-sentence. At a text's start, some tokenizers add or drop a space."""

from collections.abc import Callable

Encode = Callable[[str], list[int]]
# Put in front, and then cut off, so that the tokenizer does not see the start of a text.
_WORD = "a"


def tokens_after(encode: Encode, text: str) -> list[int]:
    """The tokens that `text` has when it follows other text."""
    return encode(_WORD + text)[len(encode(_WORD)) :]


def text_after(encode: Encode, decode: Callable[[list[int]], str], tokens: list[int]) -> str:
    """The text that `tokens` add when they follow other text."""
    word = encode(_WORD)
    return decode(word + tokens)[len(decode(word)) :]
