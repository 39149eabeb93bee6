"""Text and tokens as they read in mid-sentence. Alone, some tokenizers add or drop a space."""

from collections.abc import Callable

Encode = Callable[[str], list[int]]
_WORD = "a"


def tokens_after(encode: Encode, text: str) -> list[int]:
    return encode(_WORD + text)[len(encode(_WORD)) :]


def text_after(encode: Encode, decode: Callable[[list[int]], str], tokens: list[int]) -> str:
    word = encode(_WORD)
    return decode(word + tokens)[len(decode(word)) :]
