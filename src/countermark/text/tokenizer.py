"""The one module that runs a tokenizers engine: 0.2x, which transformers needs, or 1.x."""

import hashlib
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np
import tokenizers

from countermark.kernels.arrays import Ints
from countermark.text.recent import holds_text
from countermark.text.spelling import Spelling
from countermark.text.words import Encoded, WordCache

COMPILED = hasattr(tokenizers, "CompiledTokenizer")

# Long texts are encoded in pieces, and pieces in groups, which bounds the engine's memory.
PIECE, GROUP = 32_768, 65_536
# In 0.23, thousands of encodings alive at once make each half as dear again.
AT_ONCE = 64
# The first characters go straight to the engine: a page or two would not repay a word cache.
CHARACTERS_BEFORE_CACHE = 32_768


def use_one_thread() -> None:
    """For a process that is one of many."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    if COMPILED:
        vars(tokenizers)["set_max_threads"](1)


def _load(definition: bytes) -> Any:
    engine: Any = tokenizers.Tokenizer.from_str(definition.decode())
    # Some models ship with these on, and a detector must see all of a text and nothing else.
    if COMPILED:
        engine.truncation = engine.padding = None
        return engine.compile()
    engine.no_truncation()
    engine.no_padding()
    return engine


def _encodings(engine: Any, texts: list[str], *, framed: bool) -> list[Any]:
    encode = engine.encode_batch if COMPILED else engine.encode_batch_fast
    return list(encode(texts, add_special_tokens=framed))


def _pieces(text: str) -> Iterator[str]:
    """Cuts fall before a space where there is one, since tokens start there anyway."""
    start = 0
    while len(text) - start > PIECE:
        end = text.rfind(" ", start + 1, start + PIECE)
        end = end if end > 0 else start + PIECE
        yield text[start:end]
        start = end
    yield text[start:]


def _groups(texts: Iterable[str], firsts: list[int]) -> Iterator[list[str]]:
    """The texts' pieces. After each text, `firsts` gains the number of the piece that is next."""
    group, size, number = [], 0, 0
    for text in texts:
        for piece in (text,) if len(text) <= PIECE else _pieces(text):
            group.append(piece)
            size, number = size + len(piece) + 1, number + 1
            if size >= GROUP:
                yield group
                group, size = [], 0
        firsts.append(number)
    if group:
        yield group


class Tokenizer:
    """A `tokenizer.json`, known by its hash and read only when first used."""

    def __init__(self, digest: str, read: Callable[[], bytes]) -> None:
        self.digest = digest
        self.read = read
        self._characters_seen = 0

    @classmethod
    def from_json(cls, definition: bytes) -> "Tokenizer":
        return cls(hashlib.sha256(definition).hexdigest(), partial(bytes, definition))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy carries the definition, since it may go to a machine without the keyring."""
        return self.from_json, (self.read(),)

    @cached_property
    def _engine(self) -> Any:
        return _load(self.read())

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return dict(self._engine.get_vocab(with_added_tokens=False))

    def has_ids_of(self, vocabulary: Mapping[str, int]) -> bool:
        """Whether another vocabulary gives each of our tokens our id. It may have more tokens.

        It may spell a token as we do ("Ġthe") or as the text that it decodes to (" the"), as
        Mistral's tokenizers do.
        """

        def decodes_alike(token: int) -> bool:
            text = self.decode([token])
            # Special tokens decode to nothing, and parts of characters to U+FFFD, so that many
            # share one text and such a vocabulary cannot list them all.
            if not text or "\ufffd" in text:
                return not text or text in vocabulary
            return vocabulary.get(text) == token

        return all(
            vocabulary.get(spelling) == token or decodes_alike(token)
            for spelling, token in self.vocabulary.items()
        )

    @cached_property
    def _spelling(self) -> Spelling:
        added = self._engine.added_tokens if COMPILED else self._engine.get_added_tokens_decoder()
        newline = self._engine.token_to_id("\u010a")
        return Spelling(
            self._engine.get_vocab(with_added_tokens=False),
            {token: entry.content for token, entry in added.items()},
            byte_level=newline is not None and self.decode([newline]) == "\n",
        )

    @cached_property
    def _words(self) -> WordCache:
        return holds_text(WordCache(self._run_engine, self._spelling.may_end_word))

    def _run_engine(self, texts: list[str]) -> Encoded:
        # An array for each text costs less than a list only from some dozens of ids on.
        if COMPILED and sum(map(len, texts)) > 128 * len(texts):
            encodings = _encodings(self._engine, texts, framed=False)
            arrays = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            return np.concatenate(arrays), list(map(len, arrays))
        ids, counts = array("q"), []
        for first in range(0, len(texts), AT_ONCE):
            for encoding in _encodings(self._engine, texts[first : first + AT_ONCE], framed=False):
                ids.fromlist(encoding.ids)
                counts.append(len(encoding))
        return np.frombuffer(ids, np.int64), counts

    def _encode_group(self, pieces: list[str]) -> Encoded:
        # Version 1 is as fast as the cache.
        if COMPILED:
            return self._run_engine(pieces)
        self._characters_seen += sum(map(len, pieces))
        if self._characters_seen <= CHARACTERS_BEFORE_CACHE:
            return self._run_engine(pieces)
        return self._words.encode(pieces)

    def encode(self, text: str) -> Ints:
        return self.encode_many([text])[0]

    def encode_many(self, texts: Iterable[str]) -> tuple[Ints, Ints]:
        """All the ids, and bounds such that text `n` has `ids[bounds[n] : bounds[n + 1]]`."""
        # An `array` grows in place, so a long text's ids are never held twice.
        ids, bounds, firsts = array("q"), [0], [0]
        for group in _groups(texts, firsts):
            group_ids, counts = self._encode_group(group)
            ids.frombytes(group_ids.view(np.uint8).data)
            bounds[-1:] = accumulate(counts, initial=bounds[-1])
        return np.frombuffer(ids, np.int64), np.array([bounds[first] for first in firsts])

    def framed(self, texts: list[str]) -> list[list[int]]:
        """Short texts as an encoder model takes them: between [CLS] and [SEP], or the like."""
        return [encoding.ids for encoding in _encodings(self._engine, texts, framed=True)]

    def offsets(self, text: str) -> Ints:
        """[tokens, 2]: where each token of `encode(text)` starts and ends, in characters.

        Version 1 gives no offsets, so on both engines they are worked out from the ids.
        """
        spans, start = [], 0
        for piece in _pieces(text):
            spans.append(self._spelling.offsets(piece, *self._words.by_word(piece)) + start)
            start += len(piece)
        return np.concatenate(spans)

    def decode(self, tokens: list[int]) -> str:
        return str(self._engine.decode(tokens))
