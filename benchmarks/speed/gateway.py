"""What the gateway costs in speed and memory, and whether callers' replies stay apart."""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai

from benchmarks.common import servers
from benchmarks.common.benchmark import benchmark
from benchmarks.common.environments import call_in
from benchmarks.common.workspace import ROOT
from benchmarks.generated.gateway import marking
from countermark import Detector, Keyring
from countermark.service.tokens import Tokens

SCHEMES = ("words", "unispach")
# Under load, one request in this many asks for enough tokens to name its caller.
LONG_EVERY = 21
STORY = [{"role": "user", "content": "Write a long news article about a storm at sea."}]


def _timed(server, processes, length):
    """A reply's tokens, its seconds to the first one and in all, and the processes' CPU seconds."""
    client, before = server.client(), sum(it.cpu_seconds for it in processes)
    began = time.perf_counter()
    chunks = client.chat.completions.create(
        model=servers.MODEL,
        messages=STORY,
        max_tokens=length,
        stream=True,
        stream_options={"include_usage": True},
    )
    times = []
    for chunk in chunks:
        if chunk.choices and chunk.choices[0].delta.content:
            times.append(time.perf_counter() - began)
    cpu = sum(it.cpu_seconds for it in processes) - before
    return chunk.usage.completion_tokens, times[0], times[-1], cpu


def _speed(start, rounds, length):
    with start() as server, marking(server) as gateway:
        ways = (server, [server]), (gateway, [server, gateway])
        for way in ways:
            _timed(*way, 10)
        # They take turns, so that other work on the machine slows both alike.
        own, marked = zip(
            *([_timed(*it, length) for it in ways] for _ in range(rounds)), strict=True
        )
        firsts = zip(*([_timed(*it, 1)[1] for it in ways] for _ in range(3 * rounds)), strict=True)
        first_ms = [f"{1000 * statistics.median(it):.0f}" for it in firsts]

    def rates(column):
        return [sum(it[0] for it in run) / sum(it[column] for it in run) for run in (own, marked)]

    wall, cpu = rates(2), rates(3)
    ratios = f"{wall[1] / wall[0]:.2f}", f"{cpu[1] / cpu[0]:.2f}"
    return [f"{wall[0]:.1f}", f"{wall[1]:.1f}", *ratios, *first_ms]


@benchmark(
    tokens="Server | Its own tokens a second | Through the gateway | Ratio | Ratio by CPU time "
    "| Its own first token, ms | Through the gateway, ms",
    quick={"rounds": 1, "ollama_rounds": 1, "length": 10},
)
def gateway_speed(rounds=8, ollama_rounds=2, length=100):
    """One caller's stream from real llama-server and Ollama, with and without the gateway."""
    runs = ("llama-server", servers.llama_server, rounds), ("Ollama", servers.ollama, ollama_rounds)
    rows = ([name, *call_in("servers", _speed, start, n, length)] for name, start, n in runs)
    return {"tokens": list(rows)}


def _load(scheme, requests, callers):
    sys.path.append(str(ROOT / "tests"))
    import stand_in

    with ExitStack() as stack:
        keyring = Keyring(stack.enter_context(tempfile.TemporaryDirectory()))
        profile = keyring.add(stand_in.profile(scheme))
        names, tokens = (
            [f"caller-{it}" for it in range(callers)],
            Tokens(keyring.folder / "service"),
        )
        secrets = {name: tokens.add(name, "chat", rate=10**6) for name in names}
        upstream = stack.enter_context(stand_in.in_thread(stand_in.started()))
        url = f"{upstream.url}/{'llama' if profile.tokenizer else 'hosted'}/v1"
        gateway = stack.enter_context(servers.gateway(keyring, "chat", url, "--recipients"))
        clients = {name: gateway.client(secret) for name, secret in secrets.items()}

        def reply(number):
            name, other = names[number % callers], names[(number + 1) % callers]
            length = 4 if number % LONG_EVERY else 160
            options = {"model": "toy", "messages": STORY, "max_tokens": length, "user": other}
            create = clients[name].chat.completions.create
            if number // callers % 2:
                return name, create(**options).choices[0].message.content
            chunks = (it.choices for it in create(**options, stream=True))
            return name, "".join(it[0].delta.content or "" for it in chunks if it)

        def attempt(number):
            try:
                return reply(number)
            except openai.APIError as error:
                print(f"Request {number} failed: {error!r}, from {error.__cause__!r}", flush=True)
                return None

        replies, megabytes = [], []
        with ThreadPoolExecutor(callers) as pool:
            for start, end in ((0, 1), (1, 5), (5, 10)):
                numbers = range(start * requests // 10, end * requests // 10)
                replies += filter(None, pool.map(attempt, numbers))
                megabytes.append(f"{gateway.process.memory_info().rss / 1e6:.1f}")
        found = Detector(keyring).detect_many(text for _, text in replies)
        named = [{span.recipient for span in it.spans} - {None} for it in found]
    pairs = list(zip((name for name, _ in replies), named, strict=True))
    right, wrong = (
        sum(it == {name} for name, it in pairs),
        sum(bool(it - {name}) for name, it in pairs),
    )
    long = sum(len(text.split()) > 100 for _, text in replies)
    return [f"{len(replies):,} of {requests:,}", long, right, wrong, *megabytes]


@benchmark(
    callers="Key | Replies | Over 100 words | Name their caller | Name another "
    "| MB after a tenth | After half | At the end",
    quick={"requests": 20},
)
def gateway_load(requests=1000, callers=16):
    """Many callers with tokens of their own, before the tests' stand-in for a server."""
    rows = ([f"`{it}`", *call_in("servers", _load, it, requests, callers)] for it in SCHEMES)
    return {"callers": list(rows)}
