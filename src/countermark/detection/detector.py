"""Search texts for the marks of many keys, at one false-positive rate for all of them."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from countermark.detection.document import Document, Weigher
from countermark.detection.key_search import KeySearch, Reading
from countermark.detection.result import Detection, log10
from countermark.errors import CountermarkError
from countermark.kernels.arrays import Words
from countermark.keys.keyring import Keyring, as_profile
from countermark.keys.profile import Profile
from countermark.keys.profile_file import profile_digest
from countermark.schemes.payload import Payload
from countermark.schemes.tokens.base import PayloadScheme
from countermark.stats.tails import DEFAULT_ALPHA

Keys = Profile | str | Iterable[Profile] | None


def _by_length(issued: Iterable[str]) -> dict[int, Words]:
    values = defaultdict(list)
    for payload in map(Payload.parse, issued):
        values[payload.bits].append(payload.value)
    return {bits: np.unique(np.array(listed, np.uint64)) for bits, listed in values.items()}


def _readings(profile: Profile, issued: dict[int, Words]) -> list[Reading]:
    """A list adds a search beside the open one, so a payload that it lacks is still found."""
    readings: list[Reading] = [(keyed, None) for keyed in profile.readings.values()]
    if isinstance(profile.scheme, PayloadScheme):
        for bits, values in issued.items():
            keyed = profile.with_payload_bits(bits).readings[bits]
            assert keyed.ring
            readings.append((keyed, keyed.ring.messages(values)))
    return readings


class Detector:
    """Prepares the keys once, for many texts. It may be shared between threads.

    `keys` is a profile or its name, or a keyring or other collection; else the default keyring.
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
        profiles = [as_profile(keys)] if isinstance(keys, Profile | str) else list(keys)
        if not profiles:
            where = f" in {keys.folder}" if isinstance(keys, Keyring) else ""
            raise CountermarkError(f"there are no keys{where}: make one with countermark keygen")
        listed = _by_length(issued)
        self._keys = [(profile, _readings(profile, listed)) for profile in profiles]
        self._key_count = max(len(profiles), keys_searched)
        self._log_alpha = math.log(alpha)
        self._weigher = weigher

    @property
    def identity(self) -> str:
        """Equal for two detectors without a weigher only if they give the same answers."""
        digest = hashlib.sha256(f"{self._log_alpha} {self._key_count}".encode())
        for profile, readings in self._keys:
            digest.update(
                f"{profile.name} {profile.payload_bits} {profile_digest(profile)}".encode()
            )
            for _, listed in readings:
                digest.update(b"" if listed is None else listed.tobytes())
        return digest.hexdigest()

    def detect(self, text: str, *, shades: bool = False) -> Detection:
        return self.examine(Document(text, self._weigher), shades=shades)

    def examine(self, document: Document, *, shades: bool = False) -> Detection:
        count, log_alpha = self._key_count, self._log_alpha
        best, found, enough_text = None, [], False
        for profile, readings in self._keys:
            search = KeySearch(
                profile, readings, document, log_keys=math.log(count), log_alpha=log_alpha
            )
            enough_text = enough_text or search.had_enough_text
            if search.log_p < log_alpha:
                found.append(search)
            if not best or (search.log_p, -search.tokens_scored) < (
                best.log_p,
                -best.tokens_scored,
            ):
                best = search
        assert best
        # Showing the closest of several keys would point at someone without cause.
        layers, fisher = best.layers() if found or len(self._keys) == 1 else ([], None)
        if not found:
            return Detection(
                "not_found" if enough_text else "too_short",
                log10(best.log_p),
                best.tokens_scored,
                count,
                layers=tuple(layers),
                fisher=fisher,
            )
        spans = [span for search in found for span in search.spans()]
        strongest = next(span for span in spans if span.key == best.profile.name)
        return Detection(
            "marked",
            log10(best.log_p),
            best.tokens_scored,
            count,
            key=best.profile.name,
            model=best.profile.model,
            scheme=best.profile.scheme.name,
            payload=strongest.payload,
            payload_error=strongest.payload_error,
            payload_bits=strongest.payload_bits,
            intact=strongest.intact,
            outer_only=best.profile.is_partial,
            layers=tuple(layers),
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
