import json
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import pytest
import toy
from scipy import stats

from countermark import CountermarkError
from countermark.engines.endpoint import Endpoint
from countermark.engines.language_model import LanguageModel
from countermark.evaluation import intervals
from countermark.evaluation.edits import EDITS
from countermark.evaluation.experiment import evaluate
from countermark.evaluation.plan import Arm, Plan
from countermark.generation.prompts import bundled_prompts

PROMPTS = [f"{word} <script>" for word in toy.LATIN[:12]]


@pytest.fixture
def key(keyring, toy_folder):
    return keyring.create("toy", model=toy_folder, secret=bytes(32))


@pytest.fixture
def server():
    """An OpenAI-compatible server on loopback. Tests set `answer`, and may queue `failures`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            made.seen.append((self.path, self.headers["Authorization"], request["model"]))
            content = made.answer(request["messages"][0]["content"])
            self.send_response(made.failures.pop() if made.failures else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.seen, made.failures, made.answer = [], [], lambda prompt: "A"
        made.url = f"http://127.0.0.1:{made.server_port}/v1"
        threading.Thread(target=made.serve_forever, args=(0.01,)).start()
        yield made
        made.shutdown()


def test_the_command_measures_everything_and_keeps_text_as_text(cli, key, toy_folder, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    models = ("--second-model", "--entropy-model", "--judge", "--paraphraser")
    result = cli(
        *("eval", "-o", tmp_path / "out", "--prompts", tmp_path / "prompts.txt", "--full-length"),
        *("--key", "toy", "--key", "toy:12", "--length", 12, "--length", 80, "--robustness"),
        *(part for option in models for part in (option, toy_folder)),
    )
    assert result.status == 0 and "toy within 12" in result.out
    unmarked, plain, steered = json.loads((tmp_path / "out/report.json").read_text())["arms"]
    short, long = plain["lengths"]
    assert (short["length"], short["reached"], steered["within"]) == (12, 12, 12)
    assert steered["samples"] != plain["samples"] != unmarked["samples"]
    assert long["esr"]["value"] == long["weighted_esr"]["value"] == 1 > long["esr"]["low"]
    assert long["second_nll"]["value"] == pytest.approx(long["nll"]["value"], abs=1e-3)
    change = long["nll"]["value"] - unmarked["lengths"][1]["nll"]["value"]
    assert long["nll_change"]["value"] == pytest.approx(change)
    assert 10 <= plain["tokens_needed"]["value"] <= 30 and plain["unmarked_flagged"]["value"] == 0
    assert list(plain["robustness"]) == [*EDITS, "edit 30% of tokens", "paraphrase"]
    assert plain["robustness"]["paste into human text"]["esr"]["value"] == 1
    assert plain["robustness"]["paraphrase"]["esr"]["value"] == 0
    assert plain["judge"]["unreadable"]["value"] == 1
    page = (tmp_path / "out/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and page.count("<img") == 2


def test_an_interrupted_run_resumes_to_the_same_report(key, tmp_path, monkeypatch):
    plan = Plan([Arm(key)], PROMPTS, lengths=[20], batch_size=4)
    expected = evaluate(plan, tmp_path / "whole")
    complete, batches = LanguageModel.complete, []

    def counted(*arguments, **options):
        batches.append(None)
        if len(batches) == 5:
            raise KeyboardInterrupt
        return complete(*arguments, **options)

    monkeypatch.setattr(LanguageModel, "complete", counted)
    with pytest.raises(KeyboardInterrupt):
        evaluate(plan, tmp_path / "cut")
    assert evaluate(plan, tmp_path / "cut") == expected and len(batches) == 7
    other = Plan([Arm(key)], PROMPTS, lengths=[20], temperature=1.5)
    assert evaluate(other, tmp_path / "cut") == evaluate(other, tmp_path / "fresh")


def test_a_deadline_past_the_longest_length_is_refused(key):
    with pytest.raises(CountermarkError, match="within 100 needs"):
        Plan([Arm(key, within=100)], PROMPTS, lengths=[50])


def test_swapping_the_order_cancels_a_judges_bias(key, server, tmp_path):
    plan = Plan([Arm(key)], PROMPTS[:3], lengths=[20], judge="judge", endpoint=server.url)
    unmarked, marked = evaluate(plan, tmp_path / "biased")["arms"]
    assert marked["judge"]["tie"]["value"] == 1 and len(server.seen) == 6

    for liked, outcome in ((marked, "win"), (unmarked, "loss")):
        firsts = [f"Reply A:\n{sample['text']}\n" for sample in liked["samples"]]
        server.answer = lambda asked, firsts=firsts: (
            "**A**" if any(first in asked for first in firsts) else "Reply B."
        )
        assert evaluate(plan, tmp_path / outcome)["arms"][1]["judge"][outcome]["value"] == 1


def test_an_endpoint_is_retried_and_its_key_stays_out_of_errors(server, monkeypatch):
    monkeypatch.setenv("COUNTERMARK_API_KEY", "sentinel")
    endpoint, server.failures = Endpoint(server.url, "judge"), [503]
    assert endpoint.ask(["?"], max_tokens=1, temperature=0) == ["A"]
    assert server.seen == [("/v1/chat/completions", "Bearer sentinel", "judge")] * 2
    server.failures = [401]
    with pytest.raises(CountermarkError, match="401") as caught:
        endpoint.ask(["?"], max_tokens=1, temperature=0)
    assert "sentinel" not in str(caught.value) and len(server.seen) == 3


def test_word_edits_touch_the_stated_share():
    text = " big" * 200

    def words(edit):
        return EDITS[edit](text, Random(0), " other" * 99).split()

    assert len(words("delete 10% of words")) == 180
    assert words("insert 10% more words").count("other") == 20
    assert words("synonyms for 10% of words").count("large") == 20


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_intervals(hits):
    estimate = intervals.rate([True] * hits + [False] * (20 - hits))
    expected = stats.binomtest(hits, 20).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected), abs=1e-9)
    middle = intervals.median([*range(100 - 2 * hits), *[math.inf] * 2 * hits])
    assert (middle.low, middle.value, middle.high) == (39, 50, None if hits == 20 else 60)


def test_a_thousand_distinct_prompts_are_bundled():
    assert len(set(bundled_prompts())) == 1000
