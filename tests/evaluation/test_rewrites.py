"""`eval --rewrites`: rewrites that were made elsewhere."""

import json

import pytest
import toy


@pytest.fixture
def run(cli, keyring, toy_folder, tmp_path):
    keyring.create("toy", model=toy_folder, secret=bytes(32))
    (tmp_path / "prompts.txt").write_text("\n".join(toy.LATIN[:4]))
    common = "-o", tmp_path, "--prompts", tmp_path / "prompts.txt", "--length", 60, "--full-length"

    def run(*records):
        (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, records)))
        given = ("--rewrites", tmp_path / "mine.jsonl") if records else ()
        return cli("eval", *common, "--no-baseline", *given)

    return run


def test_rewrites_are_counted_by_their_kind(run, tmp_path):
    assert run().status == 0
    replies = toy.json_lines((tmp_path / "replies.jsonl").read_text())
    light = [it | {"text": it["text"] + " yes"} for it in replies]
    lost = [it | {"text": toy.text(None), "edit": "<German>"} for it in replies[:3]]
    assert run(*light, *lost).status == 0
    [arm] = json.loads((tmp_path / "report.json").read_text())["arms"]
    rates = {
        edit: (it["esr"]["value"], it["esr"]["count"]) for edit, it in arm["robustness"].items()
    }
    assert rates == {"rewrite": (1, 4), "<German>": (0, 3)}
    assert "&lt;German&gt;" in (tmp_path / "report.html").read_text()
    assert "line 1: this is the reply itself" in run(*replies).err
    assert "line 2: this reply has a rewrite already" in run(light[0], light[0]).err


@pytest.mark.parametrize(
    ("record", "complaint"),
    [({"id": "0", "text": "So."}, "not among this run's"), ({"id": "0"}, "line 1"), ([], "line 1")],
)
def test_a_mistaken_file_is_refused(run, record, complaint):
    result = run(record)
    assert result.status and complaint in result.err
