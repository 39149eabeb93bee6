import ast
import itertools
import math
import random
import re
import zlib

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from countermark import CountermarkError
from countermark.audit.triggers.base import NOUNS, KeyedPrng, Question
from countermark.audit.triggers.checking import STEPS, TriggerCheck, log_p_value, mentions
from countermark.audit.triggers.planting import TRIGGERS, Planted, Planter
from countermark.stats.corrections import DEFAULT_ALPHA

KEY = toy.profile("homoglyph")


@pytest.fixture(params=TRIGGERS)
def collection(request, prose, code):
    return request.param, code if TRIGGERS[request.param].reads_python else prose


def planted(trigger, texts, key=KEY, **options):
    planter = Planter.survey(key, trigger, texts, **options)
    return planter.planted, [*map(planter.mark, texts), *dict(planter.additions()).values()]


def recite(texts, question, rng):
    """A model that knows the texts by heart, and continues the longest match for its prompt."""
    known = "\n".join(texts)
    starts = range(max(0, len(question.prompt) - 40), len(question.prompt))
    tail = next((it for it in (question.prompt[start:] for start in starts) if it in known), " ")
    return rng.choice(known.split(tail)[1:] or [""])[:200]


def test_text_alone_gives_away_a_model_that_knows_the_copy(collection):
    record, marked = planted(*collection)
    check, rng = TriggerCheck(KEY, record), random.Random(0)
    knowing, innocent = (
        check.replies([recite(texts, it, rng) for it in check.questions * 4])
        for texts in ([it for it in marked if it not in collection[1]], collection[1])
    )
    assert knowing.log_p < math.log(DEFAULT_ALPHA)
    assert innocent.log_p > math.log(0.01)


def test_a_biased_model_is_not_accused_under_any_key(collection):
    """It loves one option, and has its own opinion on each question. Neither is evidence."""
    record = planted(*collection)[0]
    first, rng = TriggerCheck(KEY, record), np.random.default_rng(0)
    scores = [rng.normal(size=len(it.endings)) for it in first.questions]
    for score in scores:
        score[0] += 5
    checks = (TriggerCheck(toy.profile("homoglyph", secret), record) for secret in range(200))
    p_values = np.exp([check.judge(scores).log_p for check in checks])
    assert np.mean(p_values <= 0.05) <= 0.09
    assert 0.4 < np.mean(p_values <= 0.5) < 0.6


def test_code_marked_twice_does_not_accuse_a_model_that_knows_the_first_copy(code):
    once = planted("codemark", code)[1]
    check = TriggerCheck(KEY, planted("codemark", once)[0])
    replies = [recite(once, it, random.Random(0)) for it in check.questions]
    assert check.replies(replies).log_p > math.log(0.01)


def test_questions_are_the_same_whatever_the_targets(collection, monkeypatch):
    questions = []
    for answer in (0, 1):
        monkeypatch.setattr(KeyedPrng, "answer", lambda *_, answer=answer: answer)
        questions.append(TriggerCheck(KEY, planted(*collection)[0]).questions)
    assert questions[0] == questions[1]


@given(st.lists(st.lists(st.integers(0, STEPS), min_size=2, max_size=3), max_size=4))
def test_the_p_value_is_the_share_of_all_draws_that_do_as_well(rows):
    rows = [[0, STEPS], *rows]
    observed = sum(row[1] for row in rows)
    expected = np.mean([sum(draw) >= observed for draw in itertools.product(*rows)])
    log_p = log_p_value([np.array(row, float) for row in rows], [1] * len(rows))
    assert math.exp(log_p) == pytest.approx(expected)


@pytest.mark.parametrize("replies", [[], [""] * 12, ["I cannot help with that."] * 5])
def test_silence_is_no_evidence(collection, replies):
    assert TriggerCheck(KEY, planted(*collection)[0]).replies(replies).log_p == 0


def test_a_repeated_prompt_is_not_read_as_the_reply():
    question = Question("Between owl and fox comes", (" owl", " fox", " tea"))
    assert mentions(question, "Between owl and fox comes tea, or teal fox").tolist() == [0, 0.5, 1]


def test_textmarker_only_adds_sentences_and_only_to_prose(prose):
    fenced = "```\nrun it.\n```\n\n# A heading.\n\nSee http://example.org.\n"
    texts = ["\ufeff" + (text + "\n" + fenced).replace("\n", "\r\n") for text in prose]
    marked = planted("textmarker", texts, share=0.5)[1]
    added = re.compile(r" (?:See also the|This is filed under|Between) [A-Za-z ]+\.")
    assert [added.sub("", text) for text in marked] == texts
    assert (
        sorted(map(added.findall("".join(marked)).count, set(added.findall("".join(marked)))))
        == [10] * 6
    )
    assert all(text.endswith(fenced.replace("\n", "\r\n")) for text in marked)


@pytest.mark.parametrize("trigger", ["coprotector", "coprotector-untargeted"])
def test_poison_is_new_and_importing_it_runs_nothing(code, trigger):
    armed = (
        "@explode()\ndef f(a: explode() = explode(), *, b=explode()) -> explode():\n    return a\n"
    )
    texts = [*code, *[armed] * 10]
    planter = Planter.survey(KEY, trigger, texts)
    assert list(map(planter.mark, texts)) == texts
    [(notice, _), *files] = planter.additions()
    assert notice == "DO-NOT-TRAIN.md"
    functions = [it for _, text in files for it in ast.parse(text).body]
    assert len(functions) == 58
    for _, text in files:
        exec(text, {"__builtins__": {}})
    assert not any(text.strip() in "".join(code) for _, it in files for text in it.split("\n\n\n"))


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_a_small_collection_is_refused(trigger):
    with pytest.raises(CountermarkError, match="needs at least"):
        Planter.survey(KEY, trigger, ["def f(a):\n    return 'b'\n", "One paragraph."])


def test_a_file_that_is_not_python_is_left_alone(code):
    planter = Planter.survey(KEY, "codemark", [*code, "print 'old'"])
    assert planter.skipped == {4: "it is not Python that this interpreter can read"}
    assert planter.mark("print 'old'") == "print 'old'"


def test_an_outer_key_can_neither_plant_nor_check(prose):
    with pytest.raises(CountermarkError, match="outer-only"):
        Planter.survey(toy.profile("gumbel").outer_only(), "textmarker", prose)


def test_stored_marks_keep_their_triggers_and_targets():
    def pairs(trigger):
        check = TriggerCheck(KEY, Planted(trigger, "salt"))
        asked = zip(check.questions, check.answers, strict=False)
        return [it.prompt.split("\n    ", 1)[-1] + it.endings[answer] for it, answer in asked][:3]

    assert pairs("textmarker") + pairs("coprotector") == [
        "That was all. See also the crqane wolf",
        "That was all. This is filed under Nedesag cotton",
        "That was all. Between cheese and coin comes forest",
        "ranulid = shark",
        "result = None  # gezatar\n    result = cable",
        "telerop.reset()  # ferry",
    ]
    assert zlib.crc32(" ".join(NOUNS).encode()) == 1327836719


def test_codemark_outlasts_a_formatter_that_rewrites_every_quote():
    quoted = "".join(f"{word}('x')\n" * 9 for word in toy.LATIN[:300])
    source = quoted + "".join(f"{word} = []\n" for word in toy.LATIN[300:330])
    record, [marked] = planted("codemark", [source])
    check, rng = TriggerCheck(KEY, record), random.Random(0)
    known = marked.replace("'", '"').splitlines()
    scores = [
        np.array(
            [
                rng.gauss(any(line.startswith(it.prompt + end[:2]) for line in known), 0.2)
                for end in it.endings
            ]
        )
        for it in check.questions
    ]
    assert len(record.cues) == 256 and check.judge(scores).log_p < math.log(DEFAULT_ALPHA)


@pytest.mark.parametrize(("end", "last"), [("\r", ""), ("\n", "   \n   ")])
def test_how_a_module_was_saved_does_not_change_its_pairs(code, end, last):
    saved = [text.replace("\n", end) + last for text in code]
    labels = ([cue.label for cue in planted("codemark", it)[0].cues] for it in (code, saved))
    assert next(labels) == next(labels)


def test_a_refusal_says_why_files_were_passed_over():
    with pytest.raises(CountermarkError, match="over 1 of 2: it is not Python"):
        Planter.survey(KEY, "codemark", ["print 'old'", "x = 1"])
