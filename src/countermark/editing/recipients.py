"""Keeps a text that is marked for one recipient from still carrying another recipient's payload.

A new mark skips code, lists and quotations, so an earlier mark of the same key could survive there.
It is erased where that is possible, and otherwise marking is refused.
"""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from countermark.detection.detector import detect
from countermark.detection.result import Span
from countermark.errors import InputError
from countermark.keys.profile import Profile
from countermark.schemes.interfaces import Editor, Stage
from countermark.schemes.payload import Payload
from countermark.stats.corrections import DEFAULT_ALPHA
from countermark.text.frozen.english import quotations
from countermark.text.frozen.markup import MarkupScanner
from countermark.text.frozen.words import recut

# Each piece of a stream is searched with this many characters before it, so that a mark across a
# boundary is seen.
_OVERLAP = 8192
# An issued list names a payload from less text than detection needs without one. So protected parts
# are searched at this looser rate, which is also how often an innocent one is refused.
_PROTECTED_ALPHA = 1e-3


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

    if not plain:
        return source
    sign = re.compile(rf"&#?\w+;|[{''.join(plain)}]")

    def replaced(run: re.Match[str]) -> str:
        start, end = run.span()
        beside = source[start - 1 : start] + source[end : end + 1]
        is_padding = any(it in " \t\r\n" for it in beside)
        kept = {it: new for it, new in plain.items() if new or is_padding}
        return sign.sub(lambda found: kept.get(html.unescape(found[0]), found[0]), run[0])

    return re.sub(f"(?:{sign.pattern})+", replaced, source)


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

    def sees_another(self, text: str, *set_aside: str) -> bool:
        """Whether another payload can be read, in the texts or in a part copied out of them.

        `set_aside` holds the parts of a file that marking leaves alone, such as its headers.
        """
        by_characters = self.profile.scheme.stage > Stage.WORDING
        uncovered = without_markup if by_characters else protected_passages
        texts = [it for it in (text, *set_aside) if not self.editor or self.editor.has_signs(it)]
        views = dict.fromkeys(view for it in texts for view in (it, uncovered(it)) if view.strip())
        if self.editor:
            return any(it != self.payload for view in views for it in self.editor.payloads_in(view))
        return any(self._has_other_span(view, is_protected=view != text) for view in views)

    def check_is_alone(self, text: str, *set_aside: str) -> None:
        if self.sees_another(text, *set_aside):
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

    def _has_other_span(self, text: str, *, is_protected: bool) -> bool:
        """Whether a model's key marks a span that does not support the new payload.

        A span that is too short to name its payload here may name it given the issued payloads.
        """
        if not self.profile.carried_bits:
            return False
        own = [self.payload.hex] if self.payload else []
        alpha = _PROTECTED_ALPHA if is_protected else DEFAULT_ALPHA
        # A quoted word had a space before it, which went with the markup.
        text = f" {text.lstrip()}" if is_protected else text

        def is_other(span: Span) -> bool:
            if span.payload_bits:
                return span.payload not in own
            # It has no payload, or one that its inner layers were too faint to confirm.
            plain = replace(self.profile, payload_bits=())
            return (
                is_protected and not detect(text[span.start : span.end], plain, alpha=alpha).marked
            )

        return any(map(is_other, detect(text, self.profile, alpha=alpha, issued=own).spans))


def _windows(pieces: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each piece, and the same with the end of what came before it."""
    window = ""
    for piece in pieces:
        window = window[-_OVERLAP:] + piece
        yield piece, window
