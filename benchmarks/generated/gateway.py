"""Whether the gateway's replies are found as often as in-process ones, and are as likely."""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial

from benchmarks.common import servers
from benchmarks.common.benchmark import benchmark
from benchmarks.common.cells import estimated, rate_and_interval
from benchmarks.common.environments import call_in
from benchmarks.common.keys import SMALL, key
from benchmarks.common.workspace import kept
from countermark import Detector, Keyring, generate, load_model
from countermark.evaluation.intervals import mean
from countermark.generation.prompts import bundled_prompts

# The model's own default, which Ollama's template would leave out.
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
TEMPERATURE, TOP_K = 0.7, 40
# How many replies are kept at a time, so that a run can resume.
PART = 25
NO_PENALTY = "PARAMETER repeat_penalty 1"

# Each row's server, the name of its model, and whether a gateway stands before it.
ROWS = {
    "llama-server": ("llama-server", servers.MODEL, False),
    "llama-server, through the gateway": ("llama-server", servers.MODEL, True),
    "Ollama with `repeat_penalty` 1": ("ollama", "plain", False),
    "Ollama, through the gateway": ("ollama", servers.MODEL, True),
}


def _messages(number):
    prompt = bundled_prompts()[number]
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]


@contextmanager
def marking(server):
    """A gateway with the `words` key before `server`."""
    with tempfile.TemporaryDirectory() as folder:
        (keyring := Keyring(folder)).add(key("words"))
        with servers.gateway(keyring, "words", server.url) as started:
            yield started


def _served(row, count, length):
    """The text and the number of tokens of each reply."""
    kind, model, marked = ROWS[row]

    @cache
    def client():
        start = servers.ollama(plain=NO_PENALTY) if kind == "ollama" else servers.llama_server()
        server = stack.enter_context(start)
        return (stack.enter_context(marking(server)) if marked else server).client()

    def replies(part):
        # llama-server has four slots, and Ollama one.
        with ThreadPoolExecutor(1 if kind == "ollama" else 4) as pool:
            return list(pool.map(partial(reply, client()), part))

    def reply(client, number):
        answer = client.chat.completions.create(
            model=model,
            messages=_messages(number),
            max_tokens=length,
            temperature=TEMPERATURE,
            top_p=1,
            extra_body={"top_k": TOP_K, "min_p": 0},
        )
        return answer.choices[0].message.content, answer.usage.completion_tokens

    with ExitStack() as stack:
        return _in_parts(f"{kind}-{marked}-{length}", count, replies)


def _in_parts(name, count, make):
    parts = (range(first, min(first + PART, count)) for first in range(0, count, PART))
    return [it for part in parts for it in kept(f"gateway/{name}-{part.stop}", make, part)]


@cache
def _model():
    return load_model(SMALL)


def _in_process(count, length):
    def write(part):
        options = {"max_tokens": length, "temperature": TEMPERATURE, "top_k": TOP_K, "attempts": 1}
        prompts = [*map(_messages, part)]
        replies = generate(key("words"), prompts, model=_model(), seed=part.start, **options)
        return [(it.text, len(it.completion.tokens)) for it in replies]

    return _in_parts(f"in-process-{length}", count, write)


def _nll(name, replies):
    """Each reply's negative log-likelihood a token, under the model's unquantised weights."""
    from countermark.models.scoring import reply_log_probabilities

    def score(number):
        scored = reply_log_probabilities(_model(), _messages(number), replies[number][0])
        return -statistics.fmean(value for _, value in scored) if scored else None

    values = _in_parts(f"nll-{name}", len(replies), lambda part: [*map(score, part)])
    return [it for it in values if it is not None]


def _with_interval(values, digits):
    estimate = mean(values)
    return f"{estimate.value:.{digits}f} ± {estimate.high - estimate.value:.{digits}f}"


@benchmark(
    found="Replies from | Reached the length | Of those, found | Their mean -log10 p | NLL a token",
    quick={"count": 3, "ollama_count": 3, "length": 20},
)
def gateway(count=50, ollama_count=25, length=100):
    """The `words` key through real llama-server and Ollama, which it installs under runs/."""
    written = {"transformers, marked in process": _in_process(count, length)}
    for row, (kind, _, _) in ROWS.items():
        asked = ollama_count if kind == "ollama" else count
        written[row] = call_in("servers", _served, row, asked, length)
    detector, rows = Detector(key("words")), []
    for number, (label, replies) in enumerate(written.items()):
        found = detector.detect_many(text for text, tokens in replies if tokens >= length)
        rows.append(
            [
                label,
                f"{len(found)} of {len(replies)}",
                rate_and_interval(estimated(it.marked for it in found)),
                _with_interval([-it.log10_p for it in found], 1),
                _with_interval(_nll(f"{number}-{length}", replies), 3),
            ]
        )
    return {"found": rows}
