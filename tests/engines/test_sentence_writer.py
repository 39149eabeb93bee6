"""Rejection sampling on a toy model whose words start and end sentences at random."""

import hashlib

import numpy as np
import pytest
import toy

from countermark import CountermarkError, Profile, generate, load_model, watermark
from countermark.engines.sampling import Sampling
from countermark.generation.generator import Generator
from countermark.generation.rejection import Candidate, PartialReply
from countermark.nlp import encoder as embedding
from countermark.schemes.sentences.base import counted_sentences

# One word in seven cannot start a sentence, and so joins it to the one before.
WORDS = tuple(
    (word.title() if number % 7 else word) + "." * (number % 4 == 0)
    for number, word in enumerate(toy.LATIN[:400])
)


class HashEncoder:
    def __init__(self, model):
        self.pinned = model

    def __call__(self, texts):
        digests = [hashlib.shake_128(text.encode()).digest(64) for text in texts]
        return (np.frombuffer(b"".join(digests), np.int8).reshape(-1, 64) + 0.5) / 592


@pytest.fixture(autouse=True)
def hash_encoder(monkeypatch):
    monkeypatch.setattr(embedding, "_encoder", HashEncoder)


@pytest.fixture(scope="module")
def model(tmp_path_factory, toy_folder):
    return load_model(toy.save_model(tmp_path_factory.mktemp("sentences"), words=WORDS))


def make(model, **settings):
    settings = {"encoder": "hash", **settings}
    return Profile.create(
        "key", model=model.name, scheme="semstamp", secret=bytes(32), settings=settings
    )


def test_every_sentence_is_a_new_hit_and_the_batch_makes_no_difference(model):
    sampling, prompts = Sampling(300, 300, temperature=1), [" A", " B B B"]
    generator = Generator(make(model, margin=0), sampling, model=model, sentences=10)
    replies = list(generator.run(prompts, seed=0))
    for reply in replies:
        assert len(counted_sentences(reply.text)) == 10
        assert reply.marked and reply.log10_p <= np.log10(0.25**10) + 1e-9
        assert len(reply.completion.log_probabilities) == reply.tokens
        assert reply.completion.discarded > reply.tokens
    assert list(generator.run(prompts, seed=0, batch_size=1)) == replies


def test_kept_tokens_have_the_probabilities_of_the_finished_text(model):
    import torch

    reply = generate(make(model), " A", model=model, max_tokens=60, min_tokens=60, seed=0)
    prompt, tokens = model.encode_prompt(" A"), reply.completion.tokens
    logs = model.model(torch.tensor([prompt + tokens])).logits[0].log_softmax(dim=1)
    expected = logs[len(prompt) - 1 : -1][range(60), tokens].tolist()
    assert reply.completion.log_probabilities == pytest.approx(expected, abs=1e-3)


def test_tries_are_capped(model):
    reply = generate(make(model, tries=1), " A", model=model, max_tokens=150, seed=0)
    assert not reply.marked and reply.note and reply.completion.discarded < reply.tokens


def test_rejection_does_not_hasten_the_end(model, monkeypatch):
    monkeypatch.setattr(model, "end_tokens", list(range(3, 15)))
    key, unmarked_length = make(model, margin=0), len(model.vocabulary) / 12
    replies = generate(key, [" A"] * 48, model=model, temperature=50, seed=0, batch_size=48)
    assert 0.7 < np.mean([reply.tokens for reply in replies]) / unmarked_length < 1.6


@pytest.mark.parametrize("options", [{"temperature": 0}, {"within": 50}, {"payload": "ff"}])
def test_what_rejection_cannot_do_is_refused(model, options):
    with pytest.raises(CountermarkError, match="semstamp"):
        generate(make(model), " A", model=model, **options)


def test_other_engines_refuse(model):
    with pytest.raises(CountermarkError, match="own generate"):
        watermark(make(model))


@pytest.mark.parametrize(
    ("more", "sentence"),
    [
        ("* A second item that has no stop\n* C", "* A second item that has no stop"),
        ("12. A second item, which has one. C", "12. A second item, which has one."),
        ("and it runs on, and on, and on. Then more. C", None),
    ],
)
def test_a_draft_after_a_list_item_is_kept_unless_it_runs_on(more, sentence):
    def decode(tokens):
        return bytes(tokens).decode()

    first = "* A first item that has no stop"
    candidate = Candidate(
        PartialReply(0, [0], 0, tokens=[*f"{first}\n".encode()], last=first), 0, 0
    )
    for token in more.encode():
        candidate.tokens.append(token)
        if candidate.close(decode):
            break
    assert candidate.sentence == sentence and len(candidate.tokens) < len(more)
