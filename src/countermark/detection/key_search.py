"""Everything that one key finds in one document."""

import math
from dataclasses import replace
from functools import cached_property

from countermark.detection.document import Document, Tokenized
from countermark.detection.passage import Passage, strongest_apart
from countermark.detection.result import Fisher, Layer, Span, log10
from countermark.detection.token_search import MIN_TOKENS, TokenSearch
from countermark.kernels.arrays import Words
from countermark.keys.profile import Profile
from countermark.schemes.base import Finding, SealedScheme, TextScheme
from countermark.schemes.payload import MAX_PAYLOAD_ERROR
from countermark.schemes.tokens.keyed import KeyedScheme
from countermark.stats.tails import corrected, log_gamma_tail, log_normal_tail

# A way to read tokens, and the messages to which its search is limited, if any.
Reading = tuple[KeyedScheme, Words | None]

# Characters give overwhelming evidence or none, so beside tokens they need little of the budget.
CHARACTER_SHARE = 0.01


class KeySearch:
    """`log_keys` is the correction for the other keys that are searched beside this one."""

    def __init__(
        self,
        profile: Profile,
        readings: list[Reading],
        document: Document,
        *,
        log_keys: float,
        log_alpha: float,
    ) -> None:
        self.profile = profile
        self._log_alpha = log_alpha
        self._document = document
        scheme = profile.scheme
        self._reads_characters = isinstance(scheme, TextScheme | SealedScheme)
        self._reads_characters &= not profile.is_partial
        character_share = (CHARACTER_SHARE if readings else 1.0) * self._reads_characters
        log_searches = log_keys - math.log(character_share or 1)
        self._characters = [
            replace(
                finding,
                log_p=corrected(finding.log_p, log_searches),
                payload_error=finding.payload_error
                and finding.payload_error * math.exp(log_searches),
            )
            for finding in self._read_characters()
        ]
        self._searches: list[tuple[TokenSearch, Tokenized]] = []
        if profile.tokenizer:
            ways = len(document.views) * len(readings) / (1 - character_share)
            log_searches = log_keys + math.log(ways)
            for tokenized in document.tokenized(profile.tokenizer):
                weights = document.weights(tokenized) if len(tokenized.tokens) else None
                for keyed, listed in readings:
                    search = TokenSearch(
                        keyed, tokenized.tokens, log_searches, candidates=listed, weights=weights
                    )
                    self._searches.append((search, tokenized))
        self._searches.sort(key=lambda pair: pair[0].best.log_p)
        self._character_log_p = min((found.log_p for found in self._characters), default=0.0)
        self.log_p = min([self._character_log_p, *(s.best.log_p for s, _ in self._searches[:1])])
        self.tokens_scored = len(self._searches[0][0].scored) if self._searches else 0

    def _read_characters(self) -> list[Finding]:
        profile, text = self.profile, self._document.text
        if isinstance(profile.scheme, TextScheme):
            return profile.scheme.read(profile.keys[-1], text)
        if isinstance(profile.scheme, SealedScheme) and self._reads_characters:
            assert profile.model_fingerprint
            return profile.scheme.read_seal(profile.keys[-1], text, profile.model_fingerprint)
        return []

    @property
    def had_enough_text(self) -> bool:
        scheme = self.profile.scheme
        if isinstance(scheme, TextScheme):
            return scheme.capacity(self._document.text) >= scheme.bits_needed(None)
        return self.tokens_scored >= MIN_TOKENS

    @cached_property
    def _passages(self) -> list[Passage]:
        """Strongest first, and all from the view that did best."""
        passages = [
            Passage(search, tokenized, stretch)
            for search, tokenized in self._searches
            if tokenized is self._searches[0][1]
            for stretch in search.stretches(self._log_alpha)
        ]
        return strongest_apart(passages, len(self._document.text))

    def spans(self) -> list[Span]:
        """Strongest first. A passage marked in both ways is placed by its characters."""
        findings = [found for found in self._characters if found.log_p < self._log_alpha]
        findings += [
            found
            for found in map(Passage.finding, self._passages)
            if not any(found.start < other.end and other.start < found.end for other in findings)
        ]
        spans = []
        for found in sorted(findings, key=lambda found: found.log_p):
            span = Span(found.start, found.end, self.profile.name, log10(found.log_p))
            if found.payload and (error := found.payload_error or 0.0) <= MAX_PAYLOAD_ERROR:
                span = replace(span, payload=found.payload.hex, payload_error=error)
            bits = found.payload.bits if found.payload else None
            spans.append(replace(span, payload_bits=bits, intact=found.intact))
        return spans

    def shades(self) -> list[tuple[int, int, int]]:
        return [shade for passage in self._passages for shade in passage.shades()]

    def layers(self) -> tuple[list[Layer], Fisher | None]:
        """Each layer's own test on the strongest passage, or on all of a text with none."""
        names = self.profile.scheme.layer_names
        results: list[tuple[str, float, float | None]] = []
        if self._searches and self.tokens_scored >= MIN_TOKENS:
            search, tokenized = self._searches[0]
            passage = Passage(search, tokenized, search.whole)
            if search.best.log_p < self._log_alpha:
                passage = self._passages[0]
            tests = passage.search.keyed.scheme.layer_tests(passage.tickets)
            log_choices = passage.search.log_choices(passage.stretch) + math.log(len(tests))
            for name, test in zip(names, tests, strict=False):
                log_p = corrected(test.null.log_tail(test.count, test.total), log_choices)
                results.append((name, log_p, test.null.z(test.count, test.total)))
        zs = [z for _, _, z in results if z is not None]
        if self._reads_characters:
            results.append((names[-1], self._character_log_p, None))
        layers = [
            Layer(name, log_p < self._log_alpha, log10(log_p), z) for name, log_p, z in results
        ]
        if len(zs) < 2:
            return layers, None
        half_chi_square = -sum(map(log_normal_tail, zs))
        return layers, Fisher(2 * half_chi_square, log10(log_gamma_tail(len(zs), half_chi_square)))
