from collections import Counter
from random import Random

import pytest

from countermark.evaluation import tasks
from countermark.evaluation.diversity import self_bleu
from countermark.evaluation.edits import EDITS
from countermark.evaluation.tasks import Task, bundled_tasks

ADD = Task("function", "", {"name": "add", "calls": [[[1, 2], 3], [[5, -7], -2]]})
ORDER = Task("extraction", "", {"order": 12, "email": "help@example.org"})


def test_there_are_75_tasks_of_each_kind_and_silence_solves_none():
    assert [*Counter(task.kind for task in bundled_tasks()).values()] == [75] * 4
    assert not any(task.is_solved_by("") for task in bundled_tasks())


@pytest.mark.parametrize(
    ("task", "reply", "solved"),
    [
        (Task("fact", "", "Ulm"), "He was born in ULM.", True),
        (Task("fact", "", "Ulm"), "At the culmination of the year.", False),
        (Task("arithmetic", "", 19), "12 + 7 = 19 apples.", True),
        (Task("arithmetic", "", 19), "19 apples cost 0.19", False),
        (ORDER, 'Here:\n```json\n{"order": "12", "email": "help@example.org"}\n```', True),
        (ORDER, '{"order": 12, "email": "*"}', False),
        (ORDER, '{"order": 12, "email": "help@example.org", "age": 3}', False),
        (ADD, "```python\ndef add(a, b):\n\n    return a + b\n\nprint(add(1, 2))\n```", True),
        (ADD, "def add(a, b):\n    return a - b", False),
        (ADD, "def add(a, b):\n    return a +", False),
    ],
)
def test_an_answer_is_checked(task, reply, solved):
    assert task.is_solved_by(reply) is solved


@pytest.mark.parametrize(
    "line",
    ["import pathlib; pathlib.Path(PATH).touch()", "open(PATH, 'w')", "().__class__", "while 1: 1"],
)
def test_a_function_reaches_nothing_outside_and_is_stopped(line, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_SECONDS", 1)
    line = line.replace("PATH", repr(str(tmp_path / "made")))
    assert not ADD.is_solved_by(f"def add(a, b):\n    {line}\n    return a + b")
    assert not (tmp_path / "made").exists()


def test_self_bleu_runs_from_unlike_to_identical():
    reply = list(range(60))
    half = reply[:30] + list(range(100, 130))
    assert self_bleu(reply, reply) == 1
    assert self_bleu(reply, half) == self_bleu(half, reply) == pytest.approx(0.49, abs=0.01)
    assert self_bleu(reply, list(range(100, 160))) < 0.01


def test_rendering_leaves_the_words_that_a_reader_sees():
    rendered = EDITS["render the Markdown"]("## Tips\n\n- **Rest** <well>\n- `café`", Random(), "")
    assert rendered.split() == ["Tips", "Rest", "<well>", "café"]
