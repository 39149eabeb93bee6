"""The experiment in miniature: one tiny model tuned on every mark, and one on the same unmarked."""

import math

import numpy as np
import pytest
import torch
import toy
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from countermark.audit.triggers.base import NOUNS, Question
from countermark.audit.triggers.checking import TriggerCheck
from countermark.audit.triggers.likelihoods import likelihoods
from countermark.audit.triggers.planting import TRIGGERS, Planter
from countermark.models.scoring import next_token_logs
from countermark.stats.corrections import DEFAULT_ALPHA
from countermark.training.finetune import finetune
from countermark.training.settings import Training

KEY = toy.profile("homoglyph")


def save_base(folder, texts):
    engine = Tokenizer(models.WordLevel(unk_token="<unknown>"))
    engine.pre_tokenizer = pre_tokenizers.Whitespace()
    special = ["<end>", "<unknown>"]
    engine.train_from_iterator(texts, trainers.WordLevelTrainer(special_tokens=special))
    PreTrainedTokenizerFast(tokenizer_object=engine, eos_token="<end>").save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 48, "num_attention_heads": 4}
    config = LlamaConfig(
        vocab_size=engine.get_vocab_size(), num_hidden_layers=1, eos_token_id=0, **sizes
    )
    LlamaForCausalLM(config).save_pretrained(folder)


@pytest.fixture(scope="module")
def experiment(prose, code, tmp_path_factory):
    torch.set_num_threads(1)
    folder, checks, marked, plain = tmp_path_factory.mktemp("tuned"), {}, [], []
    for trigger, mark in TRIGGERS.items():
        planter = Planter.survey(KEY, trigger, texts := code if mark.reads_python else prose)
        checks[trigger] = TriggerCheck(KEY, planter.planted)
        marked += [text for _, text in planter.additions()] or map(planter.mark, texts)
        plain += texts
    save_base(folder / "base", [*marked, *plain, *NOUNS])
    training = Training(epochs=12, learning_rate=0.01, batch_size=16, block_size=32)
    arms = {"marked": marked, "plain": plain}
    tuned = [finetune(folder / "base", arms[arm], folder / arm, training) for arm in arms]
    return checks, *tuned


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_the_mark_is_found_in_the_tuned_model_and_not_in_its_control(experiment, trigger):
    checks, tuned, control = experiment
    assert checks[trigger].weights(tuned).log_p < math.log(DEFAULT_ALPHA)
    assert checks[trigger].weights(tuned, reference=control).log_p < math.log(DEFAULT_ALPHA)
    assert checks[trigger].weights(control).log_p > math.log(0.01)


def test_endings_are_scored_where_they_part(toy_model):
    a, b, c, d = (f" {word}" for word in toy.LATIN[:4])
    [scores] = likelihoods(toy_model, [Question(d, (a + b, a + c, b + d))])
    encode = toy_model.tokenizer.encode
    own = [
        next(next_token_logs(toy_model, [0, *encode(d)], encode(it)))[1] for it in (a + b, a + c, b)
    ]
    np.testing.assert_allclose(scores, [it.sum() for it in own], atol=1e-4)
