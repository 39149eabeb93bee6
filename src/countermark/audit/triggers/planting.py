"""Plant a trigger mark in a collection, and keep what a later check needs."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from countermark.audit.triggers.base import Cue, TriggerMark
from countermark.audit.triggers.codemark import CodeMark
from countermark.audit.triggers.coprotector import Targeted, Untargeted
from countermark.audit.triggers.draws import Draws
from countermark.audit.triggers.textmarker import TextMarker
from countermark.errors import CountermarkError
from countermark.keys.profile import Profile

TRIGGERS: dict[str, type[TriggerMark]] = {
    mark.name: mark for mark in (TextMarker, CodeMark, Targeted, Untargeted)
}


def trigger_mark(name: str) -> type[TriggerMark]:
    if name not in TRIGGERS:
        raise CountermarkError(f"there is no trigger mark {name!r}: choose {', '.join(TRIGGERS)}")
    return TRIGGERS[name]


@dataclass(frozen=True)
class Planted:
    """What is stored. It holds no target: those take the key."""

    trigger: str
    salt: str
    cues: tuple[Cue, ...] = ()
    format: Literal[1] = 1


class Planter:
    """Reads the collection once. Then `mark` takes the same documents again, in the same order.

    `skipped` says, by its number, why a document was left as it is.
    """

    def __init__(
        self, profile: Profile, trigger: str, texts: Iterable[str], *, share: float | None = None
    ) -> None:
        if share is not None and not 0 < share <= 1:
            raise CountermarkError("the share must be above 0 and at most 1")
        self._mark = trigger_mark(trigger)(share)
        self.skipped: dict[int, str] = {}
        self.documents = self.changed = 0
        # Code that this key marked before gets new targets, so its prompts cannot show them.
        digest = hashlib.sha256(trigger.encode())
        for text in texts:
            digest.update(hashlib.sha256(text.encode()).digest())
            try:
                self._mark.survey(text)
            except CountermarkError as error:
                self.skipped[self.documents] = str(error)
            self.documents += 1
        salt = digest.hexdigest()
        draws = Draws(profile, salt)
        try:
            self.planted = Planted(trigger, salt, self._mark.plan(draws))
        except CountermarkError as error:
            reasons = Counter(self.skipped.values()).items()
            notes = (f". Passed over {count} of {self.documents}: {why}" for why, count in reasons)
            raise CountermarkError(f"{error}{''.join(notes)}") from None

    def mark(self, text: str) -> str:
        marked = self._mark.mark(text)
        self.changed += marked != text
        return marked

    def additions(self) -> Iterator[tuple[str, str]]:
        return self._mark.additions()
