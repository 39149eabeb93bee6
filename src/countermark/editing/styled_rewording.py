"""Selects the rewordings that a web page or a Word file can take whole.

Saving such a file leaves its links, code and quotations as they are, so it may apply only part of
a rewording. That could lose a clause or reverse the sense, so each is made whole or not at all.
"""

import re
from bisect import bisect
from collections.abc import Mapping

from countermark.editing.reword_sample import placed_pieces, reworded
from countermark.files.styled.file import StyledFile


def fitting_wordings(file: StyledFile, wordings: Mapping[str, str]) -> dict[str, str]:
    """The `wordings` that change the file, and that it can take together.

    They map each piece of prose, a sentence or a few short ones, to its rewording.
    """
    breaks = [found.start() for found in re.finditer("\n\n", file.text)]
    placed = [it for it in placed_pieces(file.text) if wordings.get(it[2], it[2]) != it[2]]
    fitting = {piece: wordings[piece] for _, _, piece in placed}
    # A rewording is one line, and the file's line breaks must stay.
    lost = {piece for start, end, piece in placed if "\n" in file.text[start:end]}
    while True:
        fitting = {piece: wording for piece, wording in fitting.items() if piece not in lost}
        wanted = reworded(file.text, fitting)
        asked, saved = wanted.split("\n\n"), file.paragraphs_if_saved_with(wanted)
        suspects = [
            (piece, saved[paragraph])
            for start, _, piece in placed
            if piece in fitting and asked[paragraph := bisect(breaks, start)] != saved[paragraph]
        ]
        if not suspects:
            return fitting
        lost = {piece for piece, paragraph in suspects if fitting[piece] not in paragraph}
        lost = lost or {piece for piece, _ in suspects}


def fitting_paragraphs(file: StyledFile, text: str) -> str:
    """`text`, but with the file's own paragraph wherever it cannot take the new one."""
    versions = file.text.split("\n\n"), text.split("\n\n"), file.paragraphs_if_saved_with(text)
    return "\n\n".join(new if new == got else old for old, new, got in zip(*versions, strict=True))
