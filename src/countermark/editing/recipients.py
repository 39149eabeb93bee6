"""Keeps a text that is marked for one recipient from still carrying another recipient's payload.

A new mark skips code, lists and quotations, so an earlier mark of the same key could survive there.
It is erased where that is possible, and otherwise marking is refused.
"""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from countermark.detection.detector import detect
from countermark.errors import InputError
from countermark.keys.profile import Profile
from countermark.schemes.interfaces import Editor, Stage
from countermark.schemes.payload import Payload
from countermark.text.frozen.english import quotations
from countermark.text.frozen.markup import MarkupScanner
from countermark.text.frozen.words import recut

# Each piece of a stream is searched with this many characters before it, so that a mark across a
# boundary is seen.
_OVERLAP = 8192


_MARKUP_SIGNS = re.compile(
    r"""^(?:[ \t>#=+*\u2022-]|[0-9]{1,9}[.)](?=[ \t]))+
    | <!-- | [`~$<>|\[\]{}"\u201c\u201d\xab\xbb]""",
    re.MULTILINE | re.VERBOSE,
)
_REPLY_LINE = re.compile(r"^ {0,3}>.*", re.MULTILINE)
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")


def without_markup(text: str) -> str:
    """Code, lists and quotations as running text, as they read once somebody copies them out."""
    return _MARKUP_SIGNS.sub("", text)


def protected_passages(text: str) -> str:
    """The code, lists, quotations and replies of a text, without their markup."""
    spans = [
        *MarkupScanner().spans(text),
        *quotations(text.translate(_STRAIGHT_QUOTES)),
        *(line.span() for line in _REPLY_LINE.finditer(text)),
    ]
    parts, done = [], 0
    for start, end in sorted(spans):
        if end > done:
            between = text[done:start]
            parts += ["\n\n" if between.strip() else between, text[max(start, done) : end]]
            done = end
    return without_markup("".join(parts))


def erased(source: str, plain: Mapping[str, str]) -> str:
    """Text, HTML or XML with each sign in `plain` replaced, also where it is a character reference.

    A sign whose replacement is empty goes only from beside white space, so no words are joined.
    """

    def replacement(found: re.Match[str]) -> str:
        new = plain.get(html.unescape(found[0]), found[0])
        start, end = found.span()
        is_padding = any(it in " \t\r\n" for it in source[max(start - 1, 0) : end + 1])
        return new if new or is_padding else found[0]

    return re.sub(rf"&#?\w+;|[{''.join(plain)}]", replacement, source) if plain else source


@dataclass(frozen=True)
class Recipient:
    """The key and payload of a new mark. `editor` is None if a model rewords the text."""

    profile: Profile
    payload: Payload | None
    editor: Editor | None

    @property
    def erasable(self) -> Mapping[str, str]:
        """The characters that this scheme's marks add, each with its plain replacement."""
        return self.editor.erasable if self.editor else {}

    def sees_another(self, *texts: str) -> bool:
        """Whether another payload can be read, in the texts or in a part copied out of them."""
        by_characters = self.profile.scheme.stage > Stage.WORDING
        uncovered = without_markup if by_characters else protected_passages
        texts = tuple(filter(self.editor.has_signs, texts)) if self.editor else texts
        views = dict.fromkeys(view for text in texts for view in (text, uncovered(text)))
        own = self.payload.hex if self.payload else None
        return any(it != own for view in views if view.strip() for it in self._payloads(view))

    def check_is_alone(self, *texts: str) -> None:
        if self.sees_another(*texts):
            raise InputError(
                f"the text was marked with key {self.profile.name!r} for another recipient, and "
                "that mark would stay in a part that marking leaves alone, such as code, a "
                "quotation, a header or a comment: mark the unmarked original, or remove that part"
            )

    def stream(self, editor: Editor, chunks: Iterable[str]) -> Iterator[str]:
        """Mark a stream. Once it shows another payload, erase old marks and check the output."""
        was_marked = False

        def cleaned() -> Iterator[str]:
            nonlocal was_marked
            for piece, window in _windows(recut(chunks)):
                was_marked = was_marked or self.sees_another(window)
                yield erased(piece, self.erasable) if was_marked else piece

        for piece, window in _windows(editor.stream(cleaned())):
            if was_marked:
                self.check_is_alone(window)
            yield piece

    def _payloads(self, text: str) -> list[str]:
        if self.editor:
            return [payload.hex for payload in self.editor.payloads_in(text)]
        return [it.payload for it in detect(text, self.profile).spans if it.payload]


def _windows(pieces: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each piece, and the same with the end of what came before it."""
    window = ""
    for piece in pieces:
        window = window[-_OVERLAP:] + piece
        yield piece, window
