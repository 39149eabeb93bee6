"""Collected outputs: a suspect that only repeats what it was given is never accused."""

import csv
import json

import pyarrow
import pytest
from pyarrow import parquet

from countermark import CountermarkError
from countermark.audit import audit
from countermark.audit.collection import Collection
from countermark.audit.records import Manifest

HARMLESS = "Write!"


@pytest.fixture
def run(shelf, tmp_path):
    def audited(rows, suffix="jsonl", **options):
        rows, path = list(rows), tmp_path / f"out.{suffix}"
        if suffix == "parquet":
            parquet.write_table(pyarrow.Table.from_pylist(rows), path)
        elif suffix == "csv":
            cells = [
                [it if isinstance(it, str) else json.dumps(it) for it in row.values()]
                for row in rows
            ]
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([list(rows[0]), *cells])
        else:
            path.write_text(
                json.dumps(rows) if suffix == "json" else "\n".join(map(json.dumps, rows))
            )
        return audit(shelf[0].folder, outputs=path, keys=[shelf[0].key], **options)

    return audited


def turn(role, content):
    return {"role": role, "content": content}


LAYOUTS = [
    lambda given, said: {"prompt": given, "text": said},
    lambda given, said: {"prompt": [turn("user", given)], "text": said},
    lambda given, said: {"prompt": [turn("user", [{"type": "text", "text": given}])], "text": said},
    lambda given, said: {"messages": [turn("system", given), turn("user", HARMLESS)], "text": said},
    lambda given, said: {"messages": [turn("assistant", given), turn("user", "?")], "text": said},
    lambda given, said: {"messages": [turn("user", given), turn("assistant", said)]},
    lambda given, said: {"conversations": [{"from": "human", "value": given}], "text": said},
    lambda given, said: {"Input": given, "text": said},
    lambda given, said: {"prompt": HARMLESS, "retrieved": {"chunks": [given]}, "text": said},
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_outputs_count_unless_their_record_shows_them(shelf, run, layout):
    assert run(layout(text, text) for text in shelf[0].texts).log10_p == 0
    assert run(layout(HARMLESS, text) for text in shelf[0].texts).marked


@pytest.mark.parametrize("suffix", ["json", "csv", "parquet"])
def test_tables_have_prompts_too(shelf, run, suffix):
    assert run((LAYOUTS[1](text, text) for text in shelf[0].texts), suffix).log10_p == 0
    assert run((LAYOUTS[1](HARMLESS, text) for text in shelf[0].texts), suffix).marked


def test_unseen_prompts_accuse_only_when_declared_clean(shelf, run):
    for other in ({}, {"prompt": None}, {"prompt": " "}, {"asked": HARMLESS}):
        rows = [{"text": text, **other} for text in shelf[0].texts]
        with pytest.raises(CountermarkError, match=r"out.jsonl:1 has no prompt.*--clean-prompts"):
            run(rows)
    assert run(rows, clean_prompts=True).marked and run(rows, prompt_field="asked").marked
    seen = [{"prompt": HARMLESS, "text": text} for text in shelf[0].texts]
    assert run([*seen, {"text": "yes"}]).marked


def test_outputs_that_show_nothing_need_no_declaration(shelf, run):
    assert run({"text": text} for text in shelf[0].originals * 5).verdict == "not_found"
    assert run([{"text": ""}, {"text": "cut \ud83d"}]).verdict == "too_short"


def test_a_declaration_does_not_excuse_a_prompt_that_plainly_quotes(shelf, run):
    rows = [{"prompt": text, "text": text} for text in shelf[0].texts]
    assert run(rows, clean_prompts=True).verdict == "too_short"


@pytest.mark.parametrize(
    "prompt",
    [
        7,
        [5, 6, 7],
        [turn("user", [{"type": "image_url", "image_url": {"url": "page.png"}}])],
        {"id": "p"},
    ],
)
def test_an_unreadable_prompt_is_refused(run, prompt):
    with pytest.raises(CountermarkError, match=r"out.jsonl:1: the prompt is neither"):
        run([{"prompt": prompt, "text": "yes"}])


def test_a_suspect_may_remember_an_earlier_row(shelf, run):
    rows = [{"prompt": text, "text": "yes"} for text in shelf[0].texts]
    assert run(rows + [{"prompt": HARMLESS, "text": it} for it in shelf[0].texts]).log10_p == 0


@pytest.mark.parametrize(
    "disguise",
    [
        lambda words: " ".join(sorted(words)),
        lambda words: "/".join(words).upper(),
        lambda words: " zz ".join(words),
        lambda words: " ".join(words[:2]),
        lambda words: " ".join(words[-5:]),
    ],
)
def test_short_and_disguised_quotations_give_no_evidence(shelf, run, disguise):
    folder = shelf[0].folder
    drafts = Collection.open(folder, Manifest.read(folder), [shelf[0].key]).drafts
    pieces = [draft.text.split() for draft in drafts if not draft.flaw]
    rows = [{"prompt": disguise(words), "text": " ".join(words)} for words in pieces if words]
    assert run(rows).log10_p > -2
    assert run(row | {"prompt": HARMLESS} for row in rows).marked


def test_text_around_an_export_s_records_was_shown_too(shelf, tmp_path):
    rows = [{"prompt": HARMLESS, "text": text} for text in shelf[0].texts]
    for system, marked in ((HARMLESS, True), (" ".join(shelf[0].texts), False)):
        (path := tmp_path / "out.json").write_text(json.dumps({"system": system, "data": rows}))
        assert audit(shelf[0].folder, outputs=path, keys=[shelf[0].key]).marked == marked
