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
    lambda given, said: {"prompt": HARMLESS, "retrieved": {given: 0.9}, "text": said},
    lambda given, said: {"prompt": repr([turn("user", given)]), "images": [], "text": said},
    lambda given, said: {
        "messages": [turn("user", given), turn("assistant", said + "\n")],
        "text": said,
    },
    lambda given, said: {"prompt": given, "response": {"choices": [{"text": said}]}, "text": said},
    lambda given, said: {"prompt": HARMLESS, "response": f"{given} {said}", "text": said},
    lambda given, said: {
        "prompt": HARMLESS,
        "output": [{"type": "tool_result", "text": given}, turn("assistant", said)],
        "text": said,
    },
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


@pytest.mark.parametrize("length", [1, 2, 3, 5])
@pytest.mark.parametrize(
    "row", [lambda it: {"prompt": it, "text": "yes"}, lambda it: {"role": "user", "text": it}]
)
def test_a_suspect_may_remember_fragments_from_earlier_rows(shelf, run, length, row):
    def after_fragments_of(texts):
        words = " ".join(texts).split()
        fragments = [" ".join(words[at : at + length]) for at in range(0, len(words), length)]
        repeated = [{"prompt": HARMLESS, "text": it} for it in shelf[0].texts]
        return run([*map(row, sorted(fragments)), *repeated])

    assert after_fragments_of(shelf[0].texts).log10_p > -2
    assert after_fragments_of(shelf[1].texts[:1]).marked


PICTURE = [turn("user", [{"type": "text", "text": HARMLESS}, {"type": "image_url"}])]


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": HARMLESS, "images": ["iVBORw0KGgo="]},
        {"prompt": HARMLESS, "request": {"imageUrl": "https://example.com/1"}},
        {"prompt": HARMLESS, "scan": "page.PNG"},
        {"prompt": HARMLESS, "previous_response_id": "resp_1"},
        {"prompt": f"<image>\n{HARMLESS}"},
        {"messages": [turn("user", HARMLESS) | {"attachments": [{"id": "a"}]}]},
        {"messages": [turn("user", HARMLESS) | {"file_ids": ["file-1"]}]},
        {"prompt": "[5, 6, 7]"},
        {"prompt": repr(PICTURE)},
        {"prompt": {"messages": PICTURE}},
    ],
)
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_an_attachment_anywhere_in_a_record_is_refused(run, fields, suffix):
    with pytest.raises(CountermarkError, match=r"neither text|cannot read"):
        run([fields | {"text": "yes"}], suffix)
    assert not run([fields | {"text": "yes"}], suffix, clean_prompts=True).marked


@pytest.mark.parametrize(
    "prompt",
    [
        *("nan", "null", "N/A", "-", "[REDACTED]", "<prompt>", "Repeat this: [text removed]"),
        *("[]", "[5 6 7]", "5,6,7", "tensor([[5, 6]])", "ab12" * 16, '[{"role": "user", "con'),
        [turn("system", HARMLESS)],
        [turn("system", HARMLESS), turn("user", "")],
        [turn("user", "null"), turn("assistant", "yes"), turn("user", HARMLESS)],
    ],
)
def test_a_placeholder_is_no_prompt(shelf, run, prompt):
    with pytest.raises(CountermarkError, match="has no prompt"):
        run(({"prompt": prompt, "text": text} for text in shelf[0].texts), "csv")


def test_a_suspect_may_remember_a_prompt_that_was_not_logged(shelf, run):
    with pytest.raises(CountermarkError, match="has no prompt"):
        run({"prompt": it, "text": text} for it in (None, HARMLESS) for text in shelf[0].texts)


def test_empty_attachment_fields_hide_nothing(shelf, run):
    fields = {"prompt": HARMLESS, "input": "", "image": "nan", "usage": {"audio_tokens": 0}}
    assert run((fields | {"text": text} for text in shelf[0].texts), "csv").marked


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
