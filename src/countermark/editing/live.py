"""Marks a text while somebody is still writing it, holding back only its last few words."""

import re
from contextlib import suppress

from countermark.editing.recipients import Recipient, erased
from countermark.editing.source_code import looks_like_code
from countermark.errors import CapacityError
from countermark.keys.profile import Profile
from countermark.schemes.payload import Payload

# Enough for the seal with which a `homoglyph` mark ends.
HELD_WORDS = 12
# Each turn marks the whole text again, so a long text waits until it has grown by this share.
_GROWTH = 0.002
# No program is told from prose by more than this many of its first characters.
_OPENING = 4000
# A word with the space before it. In Chinese or Japanese, each character counts as one.
_WORD = re.compile(r"\s*+(?:[^\s\u2e00-\uffff]+|\S)")


class LiveText:
    """One text. `add` and `close` return what may be shown now. No text is ever refused.

    Once it is closed, `is_marked` says whether it had room for the mark. What is shown is then what
    `mark` gives for the whole, unless a later part changed the meaning of one already shown.
    """

    def __init__(self, profile: Profile, payload: Payload | None) -> None:
        profile.check_can_mark()
        self._editor = profile.editor(payload)
        self._editor.opening("")
        self._recipient = Recipient(profile, payload, self._editor)
        self._text = self._shown = ""
        self._words_shown = self._marked_at = 0
        self.is_marked = False

    def add(self, more: str) -> str:
        self._text += more
        if len(self._text) - self._marked_at <= _GROWTH * self._marked_at:
            return ""
        self._marked_at, text = len(self._text), self._plain()
        rest = self._unshown(
            text if looks_like_code(text[:_OPENING]) else self._editor.opening(text)
        )
        words = _WORD.findall(rest.rstrip())[:-HELD_WORDS]
        self._words_shown += len(words)
        self._shown += (ready := "".join(words))
        return ready

    def close(self, more: str = "") -> str:
        self._text += more
        text = self._plain()
        if not looks_like_code(text[:_OPENING]):
            with suppress(CapacityError):
                text, self.is_marked = "".join(self._editor.stream([text])), True
            if self._shown and not text.startswith(self._shown):
                # Part of a seal would only hide some of the mark.
                text = self._editor.opening(self._plain())
        rest = self._unshown(text)
        self._text = self._shown = ""
        self._words_shown = self._marked_at = 0
        return rest

    def _plain(self) -> str:
        """The text, without another recipient's mark, which a model may copy from its prompt."""
        is_copied = self._recipient.sees_another(self._text)
        return erased(self._text, self._recipient.erasable) if is_copied else self._text

    def _unshown(self, marked: str) -> str:
        if marked.startswith(self._shown):
            return marked[len(self._shown) :]
        # No character mark adds or removes a word.
        shown = "".join(_WORD.findall(marked.rstrip())[: self._words_shown])
        return marked[len(shown) :]
