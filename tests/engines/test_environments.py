"""Other libraries as users have them: old, missing, or with their own spelling of tokens."""

import sys
import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import toy
from tokenizer_kinds import kinds

from countermark import CountermarkError, load_model, watermark
from countermark.engines import torch_marker, transformers_hook
from countermark.text.tokenizer import Tokenizer


@pytest.mark.parametrize("version", ["4.57.6", "5.18.0", "6.0.0"])
def test_an_unsupported_transformers_is_named(version, toy_folder, monkeypatch):
    monkeypatch.setattr(transformers_hook.transformers, "__version__", version)
    for call in (lambda: watermark(toy.profile()), lambda: load_model(toy_folder)):
        with pytest.raises(CountermarkError, match=f"{version} is installed: run .* pip install"):
            call()


def test_the_releases_that_are_accepted_are_those_that_are_declared():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    declared = project["optional-dependencies"]["generate"]
    assert f"transformers{transformers_hook.SUPPORTED}" in declared


@pytest.mark.parametrize("triton", [None, SimpleNamespace(__version__="3.5.1")])
def test_falling_back_to_the_cpu_is_logged_once(triton, monkeypatch, caplog, request):
    monkeypatch.setitem(sys.modules, "triton", triton)
    torch_marker._triton_works.cache_clear()
    request.addfinalizer(torch_marker._triton_works.cache_clear)
    assert not torch_marker.has_kernels(SimpleNamespace(is_cuda=False)) and not caplog.records
    assert not any(torch_marker.has_kernels(SimpleNamespace(is_cuda=True)) for _ in range(3))
    [record] = caplog.records
    assert "to the CPU" in record.message and "Triton 3.6" in record.message


@pytest.fixture
def byte_level():
    return Tokenizer.from_json(kinds()["llama3"])


def as_decoded(tokenizer):
    """As Mistral's tokenizers list themselves: by text, with the lowest id of each."""
    ids = sorted(tokenizer.vocabulary.values(), reverse=True)
    return {tokenizer.decode([token]): token for token in ids}


def test_a_vocabulary_of_decoded_text_has_the_same_ids(byte_level):
    decoded = as_decoded(byte_level)
    assert not byte_level.vocabulary.items() <= decoded.items()
    assert byte_level.has_ids_of(decoded)


def test_one_moved_or_missing_token_makes_another_vocabulary(byte_level):
    for vocabulary in (as_decoded(byte_level), byte_level.vocabulary):
        assert not byte_level.has_ids_of(vocabulary | {"a": vocabulary["b"], "b": vocabulary["a"]})
        assert not byte_level.has_ids_of({it: vocabulary[it] for it in vocabulary if it != "a"})


def test_a_key_accepts_a_vocabulary_of_decoded_text(byte_level):
    key = replace(toy.profile(), tokenizer=byte_level)
    key.check_vocabulary(as_decoded(byte_level), "Mistral")
