import copy
import io
from threading import Thread

import pytest
import torch
import toy
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    GPT2Config,
    GPT2LMHeadModel,
    TextIteratorStreamer,
    pipeline,
)

from countermark import CountermarkError, Profile, detect, watermark
from countermark.engines.transformers_hook import MarkProcessor
from countermark.schemes.interfaces import Goal

PROMPTS = [" yes", " no yes it's café end.", " café no"]


@pytest.fixture
def key(toy_folder):
    return Profile.create("toy", model=toy_folder, secret=bytes(32))


@pytest.fixture
def model(toy_folder):
    return AutoModelForCausalLM.from_pretrained(toy_folder)


@pytest.fixture
def write(model, toy_folder):
    tokenizer = AutoTokenizer.from_pretrained(toy_folder)

    def write(mark, prompts=PROMPTS, *, using=model, length=100, **options):
        torch.manual_seed(0)
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        options = {"do_sample": True, "min_new_tokens": length, "max_new_tokens": length} | options
        output = using.generate(**inputs, watermarking_config=mark, **options)
        return tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :])

    write.tokenizer = tokenizer
    return write


@pytest.mark.parametrize("variant", toy.ENGINE_VARIANTS)
def test_a_padded_batch_is_marked(variant, write):
    key = toy.profile(variant)
    assert all(detect(text, key).marked for text in write(watermark(key)))
    assert not any(detect(text, key).marked for text in write(None))


def test_another_architecture_with_wider_logits_is_marked(key, write):
    config = GPT2Config(
        vocab_size=512, n_embd=16, n_layer=1, n_head=2, eos_token_id=0, bos_token_id=0
    )
    model = GPT2LMHeadModel(config).eval()
    texts = write(watermark(key), using=model, suppress_tokens=list(range(491, 512)))
    assert all(detect(text, key).marked for text in texts)


def test_a_stream_is_marked(key, write):
    streamer = TextIteratorStreamer(write.tokenizer, skip_prompt=True, timeout=60)
    Thread(target=write, args=(watermark(key), PROMPTS[:1]), kwargs={"streamer": streamer}).start()
    assert detect("".join(streamer), key).marked


def test_one_object_serves_many_calls_and_marks_once(key, model, write):
    mark = watermark(key)
    first = write(mark)
    write(mark, PROMPTS[:1], length=7)
    model.generation_config.watermarking_config = mark
    assert write(mark) == first


@pytest.mark.parametrize("within", [None, 25])
def test_eight_samples_of_one_prompt_differ_even_from_one_opening(key, write, within):
    def one_opening(input_ids, scores):
        return (
            scores.masked_fill(torch.arange(491) != 7, -torch.inf)
            if input_ids.shape[1] < 5
            else scores
        )

    options = {"num_return_sequences": 8, "length": 200, "logits_processor": [one_opening]}
    assert len(set(write(watermark(key, within=within), PROMPTS[:1], **options))) == 8


def test_the_mark_comes_after_temperature_and_truncation(key, model):
    output = model.generate(
        torch.tensor([[5, 6]]),
        watermarking_config=watermark(key),
        **{"do_sample": True, "temperature": 5.0, "top_k": 2, "max_new_tokens": 60},
        **{"output_logits": True, "return_dict_in_generate": True},
    )
    for token, logits in zip(output.sequences[0, 2:], output.logits, strict=True):
        assert token in logits[0].topk(2).indices


def test_raw_logits_are_returned_unmarked(model):
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    mark = watermark(toy.profile("kgw"))
    output = model.generate(torch.tensor([[5, 6]]), watermarking_config=mark, **options)
    expected = model(output.sequences[:, :-1]).logits[:, -1]
    torch.testing.assert_close(output.logits[-1], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_marked_like_single(key, dtype):
    scores, results = torch.randn(4, 491).to(dtype), []
    for logits in (scores, scores.float()):
        torch.manual_seed(0)
        processor = MarkProcessor(key.marker(Goal()), in_place=False)
        processor(torch.ones(4, 2, dtype=torch.long), logits)
        results.append(processor(torch.arange(24).reshape(4, 6), logits))
    assert results[0].dtype == dtype and results[0].isinf().any()
    assert torch.equal(results[0].float(), results[1])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"do_sample": False}, "greedy"),
        ({"top_k": 1}, "top_k"),
        ({"num_beams": 2}, "beam"),
        ({"temperature": 1e-5}, "no choice"),
        ({"min_p": 1.0}, "no choice"),
    ],
)
def test_a_call_that_could_not_be_marked_is_refused(key, write, options, reason):
    with pytest.raises(CountermarkError, match=reason):
        write(watermark(key), **options)


def test_drafts_may_not_overrule_the_mark(key, model, write):
    options = {"assistant_model": copy.deepcopy(model), "assistant_ensemble_weight": 0.5}
    with pytest.raises(CountermarkError, match="assistant_ensemble_weight"):
        write(watermark(key), PROMPTS[:1], **options)


def test_a_caller_whose_settings_cannot_be_seen_is_refused(key):
    with pytest.raises(CountermarkError, match="sampling settings"):
        watermark(key).construct_processor(491, "cpu")


def test_a_pipeline_and_a_models_own_config_are_marked(key, model, write):
    torch.manual_seed(0)
    options = {"do_sample": True, "min_new_tokens": 100, "max_new_tokens": 100}
    writer = pipeline("text-generation", model=model, tokenizer=write.tokenizer, device="cpu")
    [reply] = writer(" yes", watermarking_config=watermark(key), return_full_text=False, **options)
    assert detect(reply["generated_text"], key).marked
    model.generation_config.watermarking_config = watermark(key)
    output = model.generate(torch.tensor([[5]]), **options)
    assert detect(write.tokenizer.decode(output[0, 1:]), key).marked


def test_continuous_batching_is_refused(key, model):
    config = GenerationConfig(do_sample=True, watermarking_config=watermark(key))
    with pytest.raises(CountermarkError, match="continuous batching"):
        model._get_logits_processor(config)


def test_greedy_beam_and_assisted_decoding_can_be_marked(key, model, write):
    green = toy.profile("kgw")
    for writer, texts in (
        (key, write(watermark(key, within=30), do_sample=False, length=30)),
        (green, write(watermark(green), do_sample=False, num_beams=3)),
        (key, write(watermark(key), PROMPTS[:1], prompt_lookup_num_tokens=3)),
        (
            key,
            write(
                watermark(key), PROMPTS[:1], assistant_model=copy.deepcopy(model), min_new_tokens=0
            ),
        ),
    ):
        assert all(detect(text, writer).marked for text in texts)


def test_a_payload_is_carried(key, write):
    key = key.with_payload_bits(16)
    assert {detect(text, key).payload for text in write(watermark(key, payload="C0DE"))} == {"c0de"}


def test_a_model_with_another_tokenizer_is_refused(key, write, tmp_path):
    other = AutoModelForCausalLM.from_pretrained(toy.save_model(tmp_path, words=toy.LATIN[::-1]))
    with pytest.raises(CountermarkError, match="another tokenizer"):
        write(watermark(key), using=other)


def test_a_printed_or_saved_config_holds_no_secret(key, tmp_path):
    mark = watermark(key, within=50)
    config = GenerationConfig(do_sample=True, watermarking_config=mark)
    config.save_pretrained(tmp_path)
    saved = (tmp_path / "generation_config.json").read_text()
    shown = f"{saved} {config} {config.to_dict()} {mark} {vars(mark)} {dict(mark)}"
    assert '"countermark_key": "toy"' in saved
    assert not any(form in shown for it in key.keys for form in (it.hex(), repr(it)[2:-1]))
    # Loading it must not give transformers' own watermark, under its public key.
    with pytest.raises(TypeError, match="countermark_key"):
        GenerationConfig.from_pretrained(tmp_path)
    with pytest.raises(CountermarkError, match="not pickled"):
        torch.save(config, io.BytesIO())
