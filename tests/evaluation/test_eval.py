import json
import math
from random import Random

import pytest
import toy
from mock_endpoint import choices, failure, mock_endpoint
from scipy import stats

from countermark import CountermarkError
from countermark.evaluation import intervals
from countermark.evaluation.edits import EDITS
from countermark.evaluation.experiment import evaluate
from countermark.evaluation.plan import Arm, Plan
from countermark.evaluation.report import summary
from countermark.generation.prompts import bundled_prompts
from countermark.models.causal_lm import LanguageModel

PROMPTS = [f"{word} <script>" for word in toy.LATIN[:12]]


@pytest.fixture
def key(keyring, toy_folder):
    return keyring.create("toy", model=toy_folder, secret=bytes(32))


@pytest.fixture
def server():
    with mock_endpoint() as made:
        made.answer = lambda prompt: "A"
        yield made


def test_the_command_measures_everything_and_keeps_text_as_text(cli, keyring, toy_folder, tmp_path):
    keyring.create("toy", model=toy_folder, scheme="gumbel", secret=bytes(32))
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    models = ("--second-model", "--entropy-model", "--judge", "--paraphraser")
    result = cli(
        *("eval", "-o", tmp_path / "out", "--prompts", tmp_path / "prompts.txt", "--full-length"),
        *("--key", "toy", "--key", "toy:12", "--length", 12, "--length", 80, "--robustness"),
        *("--tasks", 8, "--diversity"),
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
    assert plain["tasks"]["change"]["count"] == 8 and len(plain["tasks"]["kinds"]) == 4
    assert unmarked["tasks"]["change"] is None and unmarked["likeness"]["identical"]["value"] == 0
    assert 0 < plain["likeness"]["self_bleu"]["value"] < 1 and "Self-BLEU" in result.out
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


def test_a_reasoning_judge_gets_room_to_answer(key, server, tmp_path):
    def reason(request):
        if request.body["max_tokens"] < 100:
            return choices({"content": "<think>B"}, ending="length")
        return choices({"content": "<think>B</think>Tie"})

    server.intercept = reason
    plan = Plan([Arm(key)], PROMPTS[:3], lengths=[20], judge="judge", endpoint=server.url)
    assert evaluate(plan, tmp_path)["arms"][1]["judge"]["tie"]["value"] == 1


def test_no_paraphrase_is_not_a_removed_mark_and_paid_ones_are_kept(key, server, tmp_path):
    options = {"paraphraser": "p", "endpoint": server.url, "full_length": True, "baseline": False}
    plan = Plan([Arm(key)], PROMPTS[:4], lengths=[80], **options)
    server.answer = lambda prompt: None
    with pytest.raises(CountermarkError, match="p gave no text"):
        evaluate(plan, tmp_path)
    server.seen, server.answer = [], str
    server.intercept = lambda _: len(server.seen) >= 3 and failure(401)
    with pytest.raises(CountermarkError, match="401"):
        evaluate(plan, tmp_path)
    server.seen, server.answer, server.intercept = [], lambda prompt: None, lambda _: None
    report = evaluate(plan, tmp_path)
    outcome = report["arms"][0]["robustness"]["paraphrase"]
    assert (outcome["esr"]["value"], outcome["esr"]["count"], len(server.seen)) == (1, 3, 1)
    assert outcome["unanswered"]["value"] == 0.25
    assert "paraphrase, unanswered and not counted: 25.0%" in "\n".join(summary(report))
    assert "unanswered and not counted 25.0%" in (tmp_path / "report.html").read_text()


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
