"""`make test-vllm`: two tensor-parallel workers, each of which runs the plug-in for itself."""

import pytest
import torch
import toy
from transformers import LlamaConfig, LlamaForCausalLM
from vllm import LLM, SamplingParams

from countermark import detect

PROMPT, LENGTH = [5, 6, 7], 80


def test_the_workers_draw_the_same_tokens_with_no_seed(keyring, tmp_path, monkeypatch):
    folder = toy.save_model(tmp_path / "model")
    # Each worker needs a head of its own, and vLLM's are at least 32 wide.
    model = LlamaForCausalLM(LlamaConfig.from_pretrained(folder, head_dim=32))
    model.save_pretrained(folder)
    # Every token of this scheme depends on the seed.
    key = keyring.add(toy.profile("kth"))
    monkeypatch.setenv("COUNTERMARK_KEY", key.name)
    llm = LLM(
        folder,
        dtype="float32",
        enforce_eager=True,
        max_model_len=128,
        max_num_seqs=4,
        tensor_parallel_size=2,
        logits_processors=["countermark.engines.vllm_plugin:Watermark"],
    )
    asked = SamplingParams(n=3, min_tokens=LENGTH, max_tokens=LENGTH, logprobs=0)
    [output] = llm.generate({"prompt_token_ids": PROMPT}, asked, use_tqdm=False)
    for reply in output.outputs:
        assert detect(reply.text, key).marked
        # A worker that drew other tokens would spoil its half of the next logits.
        ids = torch.tensor([PROMPT + list(reply.token_ids)])
        logs = model(ids).logits.detach()[0, len(PROMPT) - 1 : -1].log_softmax(dim=1)
        expected = logs.gather(1, ids[0, len(PROMPT) :, None]).sum().item()
        assert reply.cumulative_logprob == pytest.approx(expected, abs=0.1)
