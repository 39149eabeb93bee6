"""Search texts for the marks of many keys, at one false-positive rate for all of them."""

import hashlib
import math
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from countermark.detection.batch import Screening
from countermark.detection.document import Document, Weigher
from countermark.detection.ids import Verdicts, judge
from countermark.detection.key_search import KeySearch, Reading
from countermark.detection.layers import inner_is_missing
from countermark.detection.result import Detection, Verdict, log10
from countermark.detection.sequence_search import SequenceSearch
from countermark.errors import CountermarkError
from countermark.kernels.arrays import Words
from countermark.keys.keyring import Keyring, as_profile
from countermark.keys.profile import Profile
from countermark.keys.profile_file import profile_digest
from countermark.schemes.base import SealedScheme, SequenceScheme
from countermark.schemes.format.shifts import PageScheme
from countermark.schemes.payload import Payload
from countermark.schemes.tokens.base import PayloadScheme
from countermark.stats.tails import DEFAULT_ALPHA

Keys = Profile | str | Iterable[Profile | str] | None
Search = KeySearch | SequenceSearch

BATCH_CHARACTERS = 65_536


def _by_length(issued: Iterable[str]) -> dict[int, Words]:
    values = defaultdict(list)
    for payload in map(Payload.parse, issued):
        values[payload.bits].append(payload.value)
    return {bits: np.unique(np.array(listed, np.uint64)) for bits, listed in values.items()}


def _check_issued(profiles: Sequence[Profile], lengths: Iterable[int]) -> None:
    """A listed payload of a length that no key carries has most likely lost its leading zeros."""
    carried = sorted({bits for profile in profiles for bits in profile.payload_bits})
    # A mark in existing text has any length, and a format 1 key may have lost the record of its.
    if not carried and any(
        not it.scheme.needs_model or not it.has_fixed_payload_bits for it in profiles
    ):
        return
    for bits in sorted(set(lengths) - set(carried)):
        digits = " or ".join(str(length // 4) for length in carried)
        advice = f"write each with {digits} digits, leading zeros included"
        raise CountermarkError(
            f"the issued list has payloads of {bits // 4} hex digits, which no key carries: "
            + (advice if carried else "leave it out")
        )


def _readings(profile: Profile, issued: dict[int, Words]) -> list[Reading]:
    """A list adds a search beside the open one, so a payload that it lacks is still found."""
    readings: list[Reading] = [(keyed, None) for keyed in profile.readings.values()]
    if isinstance(profile.scheme, PayloadScheme):
        for bits, values in issued.items():
            if profile.has_fixed_payload_bits and bits not in profile.payload_bits:
                continue
            keyed = profile.with_payload_bits(bits).readings[bits]
            assert keyed.ring
            readings.append((keyed, keyed.ring.messages(values)))
    return readings


def _is_plain(profile: Profile, readings: list[Reading]) -> bool:
    return len(readings) == 1 and not isinstance(profile.scheme, SealedScheme | SequenceScheme)


class Detector:
    """Prepares the keys once, for many texts. It may be shared between threads.

    `keys` is a profile or its name, or a keyring or list of those; else the default keyring.
    `issued` lists the payloads that were ever written, in hex, which lets less text name one.
    `weigher`, such as `entropy_weigher(model)`, makes tokens that a model found hard count more.
    `keys_searched` corrects for a larger search, of which these keys are a part.
    """

    def __init__(
        self,
        keys: Keys = None,
        *,
        alpha: float = DEFAULT_ALPHA,
        issued: Iterable[str] = (),
        weigher: Weigher | None = None,
        keys_searched: int = 1,
    ) -> None:
        if not 0 < alpha < 1:
            raise CountermarkError("alpha must lie between 0 and 1")
        keys = Keyring() if keys is None else keys
        profiles = list(map(as_profile, [keys] if isinstance(keys, Profile | str) else keys))
        if not profiles:
            where = f" in {keys.folder}" if isinstance(keys, Keyring) else ""
            raise CountermarkError(f"there are no keys{where}: make one with countermark keygen")
        listed = _by_length(issued)
        _check_issued(profiles, listed)
        self._keys = {profile: _readings(profile, listed) for profile in profiles}
        # Most keys only sum token scores, which is done for a whole batch of texts at once.
        plain = {key: not weigher and _is_plain(key, self._keys[key]) for key in self._keys}
        self._plain = [profile for profile in plain if plain[profile]]
        self._others = [profile for profile in plain if not plain[profile]]
        self._key_count = max(len(profiles), keys_searched)
        self._log_alpha = math.log(alpha)
        self._weigher = weigher
        self.reads_pages = any(isinstance(key.scheme, PageScheme) for key in profiles)

    @property
    def identity(self) -> str:
        """Equal for two detectors only if they give the same answers."""
        if self._weigher:
            # Nothing shows whether two weighers agree.
            return secrets.token_hex(32)
        digest = hashlib.sha256(f"{self._log_alpha} {self._key_count}".encode())
        for profile, readings in self._keys.items():
            digest.update(
                f"{profile.name} {profile.payload_bits} {profile_digest(profile)}".encode()
            )
            for _, listed in readings:
                digest.update(b"" if listed is None else listed.tobytes())
        return digest.hexdigest()

    def detect(self, text: str, *, shades: bool = False) -> Detection:
        return self.examine(Document(text, self._weigher), shades=shades)

    def detect_many(self, texts: Iterable[str], *, shades: bool = False) -> list[Detection]:
        """What `detect` gives for each text, several times sooner."""
        if isinstance(texts, str):
            raise CountermarkError("detect_many takes a list of texts: use detect for one")
        found, batch, size = [], [], 0
        for text in texts:
            batch.append(Document(text, self._weigher))
            if (size := size + len(text) + 1) >= BATCH_CHARACTERS:
                found += self.examine_many(batch, shades=shades)
                batch, size = [], 0
        return found + self.examine_many(batch, shades=shades)

    def detect_ids(self, sequences: Sequence[ArrayLike]) -> Verdicts:
        """Verdicts alone, on sequences of generated token ids with no prompt."""
        return judge(
            self._keys, sequences, keys_searched=self._key_count, log_alpha=self._log_alpha
        )

    def examine(self, document: Document, *, shades: bool = False) -> Detection:
        return self.examine_many([document], shades=shades)[0]

    def examine_many(
        self, documents: Sequence[Document], *, shades: bool = False
    ) -> list[Detection]:
        if not documents:
            return []
        alone, count = len(self._keys) == 1, self._key_count
        screening = Screening(
            self._plain,
            documents,
            keys_searched=count,
            log_alpha=self._log_alpha,
            with_layers=alone,
        )
        results = []
        for number, document in enumerate(documents):
            log_p, scored = screening.log_p[number], screening.tokens_scored[number]
            enough_text, layers = screening.had_enough_text[number], screening.layers[number]
            if profiles := self._others + screening.suspected[number]:
                searches = [self._search(profile, document) for profile in profiles]
                if found := [search for search in searches if search.log_p < self._log_alpha]:
                    results.append(self._marked(found, shades))
                    continue
                log_p, scored = min(
                    [(log_p, scored), *((it.log_p, it.tokens_scored) for it in searches)],
                    key=lambda miss: (miss[0], -miss[1]),
                )
                enough_text = enough_text or any(it.had_enough_text for it in searches)
                # Showing the closest of several keys would point at someone without cause.
                layers = searches[0].layers() if alone else layers
            verdict: Verdict = "not_found" if enough_text else "too_short"
            results.append(
                Detection(verdict, log10(log_p), scored, count, layers=layers[0], fisher=layers[1])
            )
        return results

    def _search(self, profile: Profile, document: Document) -> Search:
        limits = {"log_keys": math.log(self._key_count), "log_alpha": self._log_alpha}
        if isinstance(profile.scheme, SequenceScheme):
            return SequenceSearch(profile, document, **limits)
        return KeySearch(profile, self._keys[profile], document, **limits)

    def _marked(self, found: list[Search], shades: bool) -> Detection:
        best = min(found, key=lambda search: (search.log_p, -search.tokens_scored))
        layers, fisher = best.layers()
        spans = [span for search in found for span in search.spans()]
        strongest = next(span for span in spans if span.key == best.profile.name)
        guessable = best.profile.scheme.is_guessable(best.profile.keys)
        return Detection(
            "marked",
            log10(best.log_p),
            best.tokens_scored,
            self._key_count,
            key=best.profile.name,
            model=None if guessable else best.profile.model,
            scheme=best.profile.scheme.name,
            payload=strongest.payload,
            payload_error=strongest.payload_error,
            payload_bits=strongest.payload_bits,
            intact=strongest.intact,
            outer_only=best.profile.is_partial,
            inner_missing=inner_is_missing(layers),
            guessable_key=guessable,
            layers=layers,
            fisher=fisher,
            spans=tuple(sorted(spans, key=lambda span: span.start)),
            shades=tuple(shade for search in found for shade in search.shades()) if shades else (),
        )


def detect(
    text: str,
    keys: Keys = None,
    *,
    alpha: float = DEFAULT_ALPHA,
    issued: Iterable[str] = (),
    weigher: Weigher | None = None,
) -> Detection:
    """Say which key marked `text`, if any. The arguments are those of `Detector`."""
    return Detector(keys, alpha=alpha, issued=issued, weigher=weigher).detect(text)
