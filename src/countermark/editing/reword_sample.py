"""Have the key's model reword prose a piece at a time, and check what it writes."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from countermark.editing.prose import LENGTH_RATIOS, lost, prose_spans
from countermark.engines.sampling import row_seeds
from countermark.errors import CountermarkError
from countermark.keys.profile import Profile
from countermark.models.loading import load_model
from countermark.nlp import encoder as embedding
from countermark.schemes.interfaces import Goal
from countermark.schemes.payload import Payload
from countermark.schemes.subkeys import subkey

if TYPE_CHECKING:
    from countermark.editing.reword_decoding import RewordingTask
    from countermark.models.causal_lm import LanguageModel

BATCH_SIZE = 64
TEMPERATURE = 1.0
SIMILARITY = 0.9

# Without an example, small models answer the text or talk about it. With two, they quote them.
EXAMPLE = (
    "Most of the work was done quickly, but a few parts needed more time.",
    "Most of the work was finished fast, although some parts took longer.",
)


@dataclass(frozen=True)
class Draft:
    """The model's rewording of one piece. `flaw` names the check that it failed, if any.

    `tokens` and `probabilities` are those of `engines.drafting.SampledLine`.
    """

    original: str
    text: str
    flaw: str | None
    similarity: float
    tokens: list[int] = field(repr=False)
    probabilities: list[dict[int, float]] = field(repr=False)


def placed_pieces(text: str) -> Iterator[tuple[int, int, str]]:
    return ((start, end, " ".join(text[start:end].split())) for start, end in prose_spans(text))


def pieces_of(text: str) -> list[str]:
    """What the model will be given, each piece on one line."""
    return [piece for _, _, piece in placed_pieces(text)]


def reworded(text: str, wordings: Mapping[str, str]) -> str:
    """`text` with each piece that has a new wording replaced. All else stays byte for byte."""
    parts: list[str] = []
    done = 0
    for start, end, piece in placed_pieces(text):
        if wordings.get(piece, piece) != piece:
            parts += text[done:start], wordings[piece]
            done = end
    return "".join(parts) + text[done:]


class Rewriter:
    """Holds a key, a model and the checks, for any number of texts.

    A rewording must have a cosine of `similarity` or more with its original under `encoder`. One
    key always words one piece alike. The model is loaded when it is first needed.
    """

    def __init__(
        self,
        profile: Profile,
        *,
        model: "str | LanguageModel | None" = None,
        payload: Payload | None = None,
        temperature: float = TEMPERATURE,
        similarity: float = SIMILARITY,
        encoder: str = embedding.DEFAULT,
        batch_size: int = BATCH_SIZE,
    ) -> None:
        for valid, problem in (
            (0.1 <= temperature < math.inf, "the temperature must be 0.1 or more"),
            (-1 <= similarity <= 1, "the similarity is a cosine, from -1 to 1"),
            (batch_size >= 1, "the batch size must be at least 1"),
        ):
            if not valid:
                raise CountermarkError(problem)
        self.profile, self.payload, self._model = profile, payload, model
        if (
            profile.scheme.needs_model
            and not profile.scheme.hashes_contexts
            and not profile.scheme.detects_only
        ):
            # Each piece is written apart, which would break a chain of places or of sentences.
            raise CountermarkError(f"{profile.scheme.name} cannot reword text: use generate")
        self.marker = profile.marker(Goal(payload))
        self._temperature, self._similarity = temperature, similarity
        self._encoder, self._batch_size = encoder, batch_size
        # Audits count on nobody being able to foresee a draw, marked or not.
        self._seed = int.from_bytes(subkey(profile.keys[-1], "rewriting"))

    @cached_property
    def model(self) -> "LanguageModel":
        embedding.pinned(self._encoder)  # Fails before the slow load.
        assert self.profile.model
        model = load_model(self._model or self.profile.model)
        self.profile.check_vocabulary(model.vocabulary, model.name)
        if model.tokenizer.chat_template is None:
            raise CountermarkError(
                f"rewording needs an instruction model, which {model.name} is not"
            )
        return model

    def drafts(self, pieces: Iterable[str]) -> Iterator[list[Draft]]:
        """One fair draw for each piece, a batch at a time. Pieces of like length go together."""
        ordered = sorted(pieces, key=len)
        for first in range(0, len(ordered), self._batch_size):
            yield self._batch(ordered[first : first + self._batch_size])

    def task(self, piece: str) -> "RewordingTask":
        model, prompt = self.model, self._prompt(piece)
        from countermark.editing.reword_decoding import RewordingTask

        source = tuple(model.tokenizer.encode(piece, add_special_tokens=False))
        limit = int(min(LENGTH_RATIOS[1] * len(source) + 4, model.context_limit - len(prompt)))
        if limit < 1:
            raise CountermarkError(f"{model.name} cannot hold the instruction and a sentence")
        return RewordingTask(piece, source, prompt, limit)

    def wording(self, tokens: Sequence[int]) -> str:
        return self.model.decode(tokens).partition("\n")[0].strip()

    def lost(self, piece: str, wording: str) -> str | None:
        return lost(piece, wording, self._is_common)

    def cosines(self, pieces: Sequence[str], wordings: Sequence[str]) -> list[float]:
        vectors = embedding.embed([*pieces, *wordings], self._encoder)
        return list((vectors[: len(pieces)] * vectors[len(pieces) :]).sum(axis=1).tolist())

    def _batch(self, pieces: list[str]) -> list[Draft]:
        tasks = list(map(self.task, pieces))
        from countermark.editing.reword_decoding import draft

        prompts, limits = [it.prompt for it in tasks], [it.limit for it in tasks]
        seeds = row_seeds(self._seed, ((0, piece) for piece in pieces))
        lines = draft(self.model, prompts, limits, seeds, self.marker, self._temperature)
        texts = [self.wording(line.tokens) for line in lines]
        drafts = []
        for piece, text, cosine, line in zip(
            pieces, texts, self.cosines(pieces, texts), lines, strict=True
        ):
            flaw = self.lost(piece, text) if line.ended else "length"
            flaw = flaw or ("meaning" if cosine < self._similarity else None)
            drafts.append(Draft(piece, text, flaw, cosine, line.tokens, line.probabilities))
        return drafts

    def _prompt(self, piece: str) -> list[int]:
        messages = [
            {"role": "user", "content": f"Paraphrase: {EXAMPLE[0]}"},
            {"role": "assistant", "content": EXAMPLE[1]},
            {"role": "user", "content": f"Paraphrase: {piece}"},
        ]
        tokenizer = self.model.tokenizer
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        return list(tokenizer.encode(prompt, add_special_tokens=False, verbose=False))

    def _is_common(self, word: str) -> bool:
        """Tokenizers give common words a token of their own, and lower-case names none."""
        return len(self.model.tokenizer.tokenize(f" {word}")) == 1
