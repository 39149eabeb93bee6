"""Calls in which transformers would drop the watermark, and write unmarked text."""

import pytest
import torch
import toy
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    ContinuousBatchingConfig,
    GenerationConfig,
    ImageTextToTextPipeline,
    pipeline,
)

from countermark import CountermarkError, detect, watermark

INPUTS = [[5, 6], [7]]


def sampling(**options):
    return GenerationConfig(
        do_sample=True, min_new_tokens=100, max_new_tokens=100, eos_token_id=toy.END, **options
    )


@pytest.fixture
def model(toy_folder):
    return AutoModelForCausalLM.from_pretrained(toy_folder)


@pytest.fixture
def mark():
    return watermark(toy.profile())


@pytest.fixture
def batching():
    return {"continuous_batching_config": ContinuousBatchingConfig(num_blocks=8)}


def test_continuous_batching_fails_wherever_the_watermark_is_given(model, mark, batching):
    marked = sampling(watermarking_config=mark)
    for call in (
        lambda: model.generate_batch(INPUTS, sampling(), watermarking_config=mark, **batching),
        lambda: model.generate_batch(INPUTS, marked, **batching),
        lambda: model.generate(
            torch.tensor(INPUTS[:1]), watermarking_config=mark, cache_implementation="paged"
        ),
    ):
        with pytest.raises(CountermarkError, match="continuous batching"):
            call()


def test_another_config_does_not_hide_the_models_watermark(model, mark, batching):
    model.generation_config.watermarking_config = mark
    with pytest.raises(CountermarkError, match="continuous batching"):
        model.generate_batch(INPUTS, sampling(), **batching)
    with pytest.raises(CountermarkError, match="continuous batching"):
        model.init_continuous_batching(sampling(), **batching)


def test_unmarked_batching_works_and_its_kept_manager_hides_no_watermark(model, mark, batching):
    replies = model.generate_batch(
        INPUTS, sampling(), max_new_tokens=3, persistent_manager=True, **batching
    )
    assert [len(reply.generated_tokens) for reply in replies.values()] == [3, 3]
    with pytest.raises(CountermarkError, match="continuous batching"):
        model.init_continuous_batching(sampling(watermarking_config=mark))
    model.destroy_cached_continuous_batching_manager()


def test_a_calls_config_may_not_replace_a_pipelines_watermark(model, mark, toy_folder):
    tokenizer = AutoTokenizer.from_pretrained(toy_folder)
    writer = pipeline(
        "text-generation", model, tokenizer=tokenizer, device="cpu", watermarking_config=mark
    )
    torch.manual_seed(0)
    for options in (
        {"do_sample": True, "min_new_tokens": 100, "max_new_tokens": 100},
        {"generation_config": sampling(watermarking_config=mark)},
    ):
        assert detect(writer(" yes", **options)[0]["generated_text"], toy.profile()).marked
    with pytest.raises(CountermarkError, match="replaces the pipeline's watermark"):
        writer(" yes", generation_config=sampling())


def test_a_multimodal_pipeline_may_not_give_it_to_its_preprocessor(mark):
    # The call is refused before it needs a model or a processor.
    writer = object.__new__(ImageTextToTextPipeline)
    with pytest.raises(CountermarkError, match="does not pass watermarking_config"):
        writer(text=[{"role": "user", "content": "yes"}], watermarking_config=mark)
