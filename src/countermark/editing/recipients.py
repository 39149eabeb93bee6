"""Finds and removes the characters of an earlier mark in places that a new mark leaves alone."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from countermark.detection.detector import detect
from countermark.errors import CountermarkError
from countermark.keys.profile import Profile
from countermark.schemes.interfaces import Editor, Stage
from countermark.schemes.payload import Payload
from countermark.text.frozen.markup import MarkupScanner
from countermark.text.frozen.quotations import quotations
from countermark.text.frozen.words import recut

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


# Keeps a text that is marked for one recipient from naming another recipient of the same key.

# Characters of the piece before that are read again with each piece of a stream.
_OVERLAP = 8192


@dataclass(frozen=True)
class Recipient:
    """The key and payload of a new mark, and its editor, unless a model rewords the text."""

    profile: Profile
    payload: Payload | None
    editor: Editor | None

    @property
    def erasable(self) -> Mapping[str, str]:
        return self.editor.erasable if self.editor else {}

    def sees_another(self, *texts: str) -> bool:
        """Whether another payload can be read, as the texts stand or in a passage copied out."""
        by_characters = self.profile.scheme.stage > Stage.WORDING
        uncovered = without_markup if by_characters else protected_passages
        texts = tuple(filter(self.editor.has_signs, texts)) if self.editor else texts
        views = dict.fromkeys(view for text in texts for view in (text, uncovered(text)))
        own = self.payload.hex if self.payload else None
        return any(it != own for view in views if view.strip() for it in self._payloads(view))

    def check_is_alone(self, *texts: str) -> None:
        if self.sees_another(*texts):
            raise CountermarkError(
                f"the text was marked with key {self.profile.name!r} for another recipient, and "
                "that mark would stay in a part that marking leaves alone, such as code, a "
                "quotation, a header or a comment: mark the unmarked original, or remove that part"
            )

    def stream(self, editor: Editor, chunks: Iterable[str]) -> Iterator[str]:
        """Mark a piece at a time. Once the input names another recipient, the output is read."""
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
