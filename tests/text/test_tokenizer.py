"""`make test-tokenizers-1` runs these on the other engine."""

import hashlib
import json
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import toy
from tokenizer_kinds import TRAINING, kinds

from countermark.cli.generate import DEMO_MODEL
from countermark.keys.model_files import model_tokenizer
from countermark.text import tokenizer as module
from countermark.text import tokenizer as word_cache
from countermark.text.tokenizer import Tokenizer

GOLDEN = json.loads(Path(__file__).with_name("tokenized.json").read_text())
FRAGMENTS = [
    *TRAINING.split(" "),
    *" " * 25,
    *"\n\t\r\0\x04\x7f\x1c\x85\xa0\u2009\u3000\u200b\u0301\u180e\ufeff▁'’.>5½😀ﬁİ",
    *("</s>", "<|im_end|>", "'s", "\n\n", "  "),
]
_rng = random.Random(0)
TEXTS = ["".join(_rng.choices(FRAGMENTS, k=_rng.randrange(14))) for _ in range(400)]
KINDS = [*kinds(), pytest.param("real", marks=pytest.mark.real_model)]


@pytest.fixture(autouse=True)
def cache_from_the_start(monkeypatch):
    monkeypatch.setattr(module, "CHARACTERS_BEFORE_CACHE", 0)


def load(kind):
    return model_tokenizer(DEMO_MODEL) if kind == "real" else Tokenizer.from_json(kinds()[kind])


def each(tokenizer, texts):
    ids, bounds = tokenizer.encode_many(texts)
    return [part.tolist() for part in np.split(ids, bounds[1:-1])]


def by_the_engine(tokenizer, texts):
    return [tokenizer._engine.encode(text, add_special_tokens=False).ids for text in texts]


def digest(tokenizer):
    found = each(tokenizer, TEXTS), [tokenizer.offsets(text).tolist() for text in TEXTS]
    assert list(map(len, found[0])) == list(map(len, found[1]))
    return hashlib.sha256(json.dumps(found).encode()).hexdigest()[:16]


def test_a_batch_gives_each_text_its_own_ids(monkeypatch):
    monkeypatch.setattr(module, "PIECE", 50)
    monkeypatch.setattr(module, "GROUP", 120)
    rows = toy.sample(None, 60, rows=5)
    wanted = [row[:length].tolist() for row, length in zip(rows, (3, 0, 60, 1, 0), strict=True)]
    assert each(toy.tokenizer(), map(toy.tokenizer().decode, wanted)) == wanted
    ids, bounds = toy.tokenizer().encode_many([])
    assert (ids.dtype, bounds.dtype, ids.tolist(), bounds.tolist()) == (np.int64, np.int64, [], [0])


@pytest.mark.parametrize("kind", KINDS)
def test_the_ids_are_the_engines_own_and_the_same_on_both_engines(kind):
    tokenizer = load(kind)
    assert each(tokenizer, TEXTS) == by_the_engine(tokenizer, TEXTS)
    assert max(map(len, each(tokenizer, TEXTS))) > 4
    assert digest(tokenizer) == GOLDEN[kind]


@pytest.mark.skipif(module.COMPILED, reason="this engine gives no offsets")
@pytest.mark.parametrize("kind", [it for it in KINDS if it not in ("t5", "words")])
def test_the_offsets_are_the_engines_own(kind):
    tokenizer, text = load(kind), "Ünï 😀 </s>and\r\n" + TRAINING
    wanted = tokenizer._engine.encode(text, add_special_tokens=False).offsets
    assert list(map(tuple, tokenizer.offsets(text).tolist())) == wanted


@pytest.mark.parametrize("kind", ["qwen", "t5", "words"])
def test_offsets_do_not_drift_after_normalized_and_unknown_characters(monkeypatch, kind):
    monkeypatch.setattr(module, "PIECE", 200)
    tokenizer, text = load(kind), "cafe\u0301 ﬁﬁﬁ 😀😀😀 " * 40 + "the sea. " + "ﬁ 😀😀 " * 9
    [place] = np.flatnonzero(tokenizer.encode(text) == by_the_engine(tokenizer, ["a the"])[0][-1])
    assert text[slice(*tokenizer.offsets(text)[place])] == " the"


@pytest.mark.parametrize("kind", ["gpt2", "llama2", "llama3", "mistral"])
def test_a_second_view_costs_the_engine_only_the_words_that_differ(kind):
    tokenizer, asked = load(kind), []

    def engine(texts):
        asked.extend(texts)
        return tokenizer._run_engine(texts)

    cache = word_cache.WordCache(engine, tokenizer.spelling.may_end_word)
    cache.encode([TRAINING])
    asked.clear()
    cache.encode([TRAINING.replace("town's", "town’s")])
    assert [word.removeprefix("a") for word in asked] == [" town’s"]


def test_a_small_cache_shared_by_threads_gives_the_same_ids(monkeypatch):
    monkeypatch.setattr(word_cache, "CAPACITY", 64)
    tokenizer = load("llama2")
    batches = [TEXTS[start : start + 5] for start in range(0, len(TEXTS), 5)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda batch: tokenizer._words.encode(batch)[0].tolist(), batches)
    assert list(found) == [tokenizer._run_engine(batch)[0].tolist() for batch in batches]


def test_an_interrupted_call_leaves_no_half_learned_word():
    tokenizer = load("gpt2")

    def engine(texts):
        if " stop" in texts:
            raise KeyboardInterrupt
        return tokenizer._run_engine(texts)

    cache = word_cache.WordCache(engine, tokenizer.spelling.may_end_word)
    with pytest.raises(KeyboardInterrupt):
        cache.encode(["the ferry stop"])
    assert [cache.encode(["the ferry"])[0].tolist()] == by_the_engine(tokenizer, ["the ferry"])


def test_only_a_framed_text_gets_the_special_tokens():
    frame = {"type": "BertProcessing", "cls": ["<unk>", 1], "sep": ["</s>", 0]}
    framing = json.loads(kinds()["words"]) | {"post_processor": frame}
    tokenizer = Tokenizer.from_json(json.dumps(framing).encode())
    [plain] = each(tokenizer, [" the ferry that sailed again,"])
    assert len(plain) == 5 and min(plain) > 1
    assert tokenizer.framed([" the ferry that sailed again,", ""]) == [[1, *plain, 0], [1, 0]]


def test_a_copy_works_without_the_keyring(keyring):
    tokenizer = keyring.add(toy.profile()).tokenizer
    wanted, copy = tokenizer.encode(" yes no").tolist(), pickle.dumps(tokenizer)
    keyring.folder.rename(keyring.folder.with_name("elsewhere"))
    assert pickle.loads(copy).encode(" yes no").tolist() == wanted
