"""Whether a mark is found as often from vLLM and llama.cpp as from transformers."""

import hashlib
import os
from functools import cache
from typing import NamedTuple

from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import estimated, rate_and_interval
from benchmarks.common.environments import call_in
from benchmarks.common.keys import PAYLOAD, SMALL, key
from benchmarks.common.replies import reply_cache, written
from benchmarks.common.workspace import ROOT, runs
from countermark import Detector, Keyring
from countermark.evaluation.plan import Arm
from countermark.generation.prompts import bundled_prompts


class Kind(NamedTuple):
    """One kind of request. With `payload_bits`, each reply has a payload of its own."""

    key: str | None
    within: int | None
    payload_bits: int | None
    tokens: int
    count: int

    def profile(self, name=None):
        return key(name or self.key or "gumbel", payload_bits=self.payload_bits)

    def payload(self, number):
        return hashlib.sha256(bytes([number])).hexdigest()[:8] if self.payload_bits else None


KINDS = {
    "`gumbel`": Kind("gumbel", None, None, 50, 110),
    "`gumbel`, within 50": Kind("gumbel", 50, None, 50, 60),
    "`nested`": Kind("nested", None, None, 50, 60),
    "`gumbel`, within 100: 32-bit payload named": Kind("gumbel", 100, 32, 100, 30),
    "Unmarked": Kind(None, None, None, 50, 30),
}
# The kinds take turns, so that every batch mixes them.
REQUESTS = sorted(
    ((kind, number) for kind in KINDS.values() for number in range(kind.count)),
    key=lambda request: request[1] / request[0].count,
)


def _chat(number):
    return [{"role": "user", "content": bundled_prompts()[number]}]


@cache
def _vllm():
    from vllm import LLM

    from countermark.engines.vllm_plugin import Watermark

    served = Keyring(runs("engines/keys"))
    for profile in (key("gumbel", payload_bits=32), key("nested")):
        if profile.name not in served:
            served.add(profile)
    os.environ.update(COUNTERMARK_KEYRING=str(served.folder), COUNTERMARK_KEY="gumbel")
    options = {"enforce_eager": True, "max_model_len": 256, "max_num_seqs": 64}
    return LLM(SMALL, dtype="float32", logits_processors=[Watermark], **options)


def _from_vllm(requests):
    from vllm import SamplingParams

    def params(kind, number):
        chosen = {"key": kind.key, "within": kind.within, "payload": kind.payload(number)}
        extras = {f"countermark_{name}": value for name, value in chosen.items() if value}
        return SamplingParams(
            temperature=0.7,
            max_tokens=kind.tokens,
            min_tokens=kind.tokens if kind.payload_bits else 0,
            seed=number,
            extra_args=extras or {"countermark": "off"},
        )

    chats = [_chat(number) for _, number in requests]
    outputs = _vllm().chat(chats, [params(*request) for request in requests], use_tqdm=False)
    return [(each.outputs[0].text, len(each.outputs[0].token_ids)) for each in outputs]


@cache
def _llama(marked):
    from llama_cpp import Llama

    from countermark.engines.llama_cpp import MarkedLlama

    options = {"model_path": str(ROOT / "runs/engines/small.gguf"), "verbose": False}
    options |= {"n_threads": 1, "n_threads_batch": 1}
    return MarkedLlama(key=key("gumbel"), **options) if marked else Llama(**options)


def _from_llama_cpp(requests):
    for kind, number in requests:
        llama = _llama(bool(kind.key))
        if kind.key:
            llama.mark_with(kind.profile(), within=kind.within, payload=kind.payload(number))
        reply = llama.create_chat_completion(
            _chat(number),
            temperature=0.7,
            top_k=0,
            top_p=1.0,
            min_p=0.0,
            max_tokens=kind.tokens,
            seed=number,
            logit_bias={llama.token_eos(): -1000} if kind.payload_bits else None,
        )
        yield reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]


def _engine_replies(engine, count):
    """(kind, text, tokens, payload) for each request. Only missing replies are written."""
    write, batch = {"vllm": (_from_vllm, 150), "llama-cpp": (_from_llama_cpp, 10)}[engine]
    requests = REQUESTS[:count]
    replies = reply_cache(batch).each(engine, engine, requests, lambda some: list(write(some)))
    pairs = zip(requests, replies, strict=True)
    return [(kind, *reply, kind.payload(number)) for (kind, number), reply in pairs]


def _transformers_replies(count):
    for kind in KINDS.values():
        prompts = bundled_prompts()[: sum(own == kind for own, _ in REQUESTS[:count])]
        arm = Arm(kind.profile(), kind.within, PAYLOAD if kind.payload_bits else None)
        options = {"lengths": [kind.tokens], "full_length": bool(kind.payload_bits)}
        for reply in written(arm, prompts, marked=bool(kind.key), **options):
            yield kind, reply.text, len(reply.tokens), arm.payload


def _judged(replies):
    """A cell for each kind of request, then the counts of wrong keys and of wrong payloads."""
    cells, strays, wrong = [], 0, 0
    for kind in KINDS.values():
        detectors = {"gumbel": Detector(kind.profile("gumbel")), "nested": Detector(key("nested"))}
        hits = []
        for _, text, tokens, payload in (reply for reply in replies if reply[0] == kind):
            seen = {name: detector.detect(text) for name, detector in detectors.items()}
            strays += sum(found.marked for name, found in seen.items() if name != kind.key)
            wrong += sum(found.payload not in (None, payload) for found in seen.values())
            if tokens >= kind.tokens:
                own = seen[kind.key or "gumbel"]
                hits.append(own.marked and own.payload == payload)
        cells.append(f"{sum(hits)}/{len(hits)}")
        if kind.key and not kind.payload_bits:
            cells[-1] += f", {rate_and_interval(estimated(hits))}"
    return [*cells, strays, wrong]


@benchmark(
    found="Request | Tokens | transformers | vLLM 0.32, V1 runner | llama.cpp, 8-bit weights",
    quick={"requests": 5, "llama_requests": 5},
)
def engines(requests=290, llama_requests=200):
    """The same keys in three engines. It installs vLLM and llama.cpp under runs/."""
    columns = [
        list(_transformers_replies(requests)),
        call_in("vllm", _engine_replies, "vllm", requests),
        call_in("llama-cpp", _engine_replies, "llama-cpp", llama_requests),
    ]
    labels = [[label, kind.tokens] for label, kind in KINDS.items()]
    labels += [["Found under a key not their own", ""], ["Wrong payloads", ""]]
    rows = zip(labels, *map(_judged, columns), strict=True)
    return {"found": [[*label, *cells] for label, *cells in rows]}
