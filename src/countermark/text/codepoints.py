"""Text as NumPy arrays of code points, for work that goes a character at a time."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.uint32]

# Past every character that a table names, so that the last entry stands for all the rest.
_TABLE_SIZE = 0x10000


def codes_of(text: str) -> Codes:
    """A writable array with one entry for each character, lone surrogates included."""
    return np.array([text], f"<U{len(text) or 1}").view("<u4")[: len(text)]


def text_of(codes: Codes) -> str:
    return str(codes.data, "utf-32-le", "surrogatepass")


def table_of(entries: Mapping[str, int]) -> NDArray[np.uint16]:
    """A table for `look_up`. Every character of a key gets its value, and all others 0."""
    table = np.zeros(_TABLE_SIZE, np.uint16)
    for characters, value in entries.items():
        table[codes_of(characters)] = value
    return table


def look_up(table: NDArray[np.uint16], codes: Codes) -> NDArray[np.uint16]:
    """Each code point's entry in a table from `table_of`."""
    return table.take(codes, mode="clip")
