import json
import os

import pytest
import toy

from countermark import CountermarkError, Keyring
from countermark.audit import audit, plant
from countermark.audit.queries import CHAT_PROMPT
from countermark.audit.records import triggers_journal


@pytest.fixture(autouse=True)
def keys(cli):
    for name in ("mine", "other"):
        cli("keygen", name, "--scheme", "homoglyph", "--secret-file", "-", stdin=name.encode() * 9)


@pytest.fixture
def repository(tmp_path, code):
    (root := tmp_path / "project" / "package").mkdir(parents=True)
    for number, text in enumerate(code):
        (root / f"module{number}.py").write_text(text)
    (root / "module0.py").chmod(0o555)
    (root / "old.py").write_text("print 'old'\n")
    (root / "latin.py").write_bytes(b"# coding: latin-1\nx = '\xe9'\n")
    (root / "logo.png").write_bytes(b"\x89PNG\0")
    (root / "link.py").symlink_to(root / "module1.py")
    (root.parent / ".env").write_text("TOKEN=1")
    return root.parent


@pytest.fixture
def table(tmp_path, prose):
    rows = (json.dumps({"id": number, "text": text}) for number, text in enumerate(prose))
    (path := tmp_path / "data.jsonl").write_text("\n".join(rows) + "\n")
    return path


def contents(folder):
    return {
        str(it.relative_to(folder)): it.read_bytes() for it in folder.rglob("*") if it.is_file()
    }


def reciter(folder):
    known = "".join(row["text"] for row in toy.json_lines((folder / "data.jsonl").read_text()))

    def recite(prompt):
        return known.partition(prompt.removeprefix(CHAT_PROMPT).split(". ")[-1])[2][:30] or "Hm."

    return recite


def test_the_audit_names_the_collection_that_a_suspect_knows(table, tmp_path):
    folders = [tmp_path / name for name in ("other", "mine")]
    for folder in folders:
        assert plant(folder.name, table, folder, "textmarker").changed == 20
    report = audit(folders, system=reciter(tmp_path / "mine"), budget=48)
    assert (report.verdict, report.key, report.queries) == ("marked", "mine", 48)
    assert [it.verdict for it in report.collections] == ["not_found", "marked"]
    # Six targets, each the best of 256, in one of two folders.
    assert 10**report.log10_p == pytest.approx(2 / 256**6, rel=1e-6, abs=0)
    assert audit(folders, system=lambda prompt: prompt, budget=48).verdict == "not_found"
    assert audit(folders, system=lambda prompt: "", budget=48).verdict == "too_short"
    assert audit(folders[1], system=reciter(folders[1]), budget=1).verdict == "too_short"


@pytest.mark.parametrize("trigger", ["codemark", "coprotector"])
def test_a_repository_is_copied_whole_and_left_as_it_was(cli, repository, tmp_path, trigger):
    before, out = contents(repository), tmp_path / "out"
    run = cli("protect", "mine", repository, "-o", out, "--trigger", trigger, "--json")
    [row], after = toy.json_lines(run.out), contents(out)
    assert contents(repository) == before
    changed = {name for name in before if after.get(name) != before[name]}
    modules = {f"package/module{number}.py" for number in range(4)}
    assert changed == {".env", *(modules if trigger == "codemark" else ())}
    assert {name for name in after.keys() - before if name[0] != "."} == set(row["added"])
    assert bool(row["added"]) == (trigger == "coprotector")
    assert sorted(it.partition(":")[0] for it in row["skipped"]) == [
        "package/latin.py",
        "package/old.py",
    ]
    assert os.access(out / "package/module0.py", os.X_OK)
    assert not any(b"module" in after[name] for name in after if name.startswith(".countermark"))


@pytest.mark.parametrize("way", [(), ("--text-only", "--budget", 12, "--seed", 0)])
def test_an_innocent_model_is_not_found(cli, table, tmp_path, toy_folder, way):
    run = cli("protect", "mine", table, "-o", tmp_path / "out", "--trigger", "textmarker")
    assert "20 of 20" in run.out
    [row] = toy.json_lines(
        cli("audit", tmp_path / "out", "--model", toy_folder, *way, "--json").out
    )
    assert (row["verdict"], row["key"], row["tokens_scored"]) == ("not_found", None, 12)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (("--trigger", "magic"), "choose textmarker"),
        (("--trigger", "textmarker", "--share", 2), "at most 1"),
        (("--trigger", "textmarker", "--share", 0.01), "at least 18"),
        (("--trigger", "textmarker", "--benchmark"), "rewording"),
        (("--trigger", "codemark"), "at least 32"),
        (("--share", 0.5), "--trigger"),
    ],
)
def test_a_bad_call_leaves_nothing(cli, table, tmp_path, options, problem):
    run = cli("protect", "mine", table, "-o", tmp_path / "out", *options)
    assert run.status == 2
    assert problem in run.err
    assert sorted(it.name for it in tmp_path.iterdir()) == ["data.jsonl", "keyring"]


def test_poison_goes_only_to_a_new_folder(repository, tmp_path):
    before = contents(tmp_path)
    for folder in (repository, repository / "copy", tmp_path):
        with pytest.raises(CountermarkError, match=r"inside|exists already"):
            plant("mine", repository, folder, "coprotector-untargeted")
    assert contents(tmp_path) == before


def test_an_audit_needs_the_key_the_record_and_queries(table, tmp_path):
    plant("mine", table, out := tmp_path / "out", "textmarker")
    with pytest.raises(CountermarkError, match="not in the keyring"):
        audit(out, system=str, keys=[Keyring()["other"]])
    with pytest.raises(CountermarkError, match="trigger mark"):
        audit(out, outputs=table)
    (out / ".countermark/triggers").unlink()
    with pytest.raises(CountermarkError, match="missing"):
        audit(out, system=str)


def test_a_stored_record_keeps_its_meaning(table, tmp_path):
    plant("mine", table, out := tmp_path / "out", "textmarker")
    cues = [
        {
            "label": f"quotes/{name}",
            "count": 1,
            "prompts": [f"{name}("],
            "endings": [["'a'", '"a"']],
        }
        for name in "abcdefghijklmnopqrst"
    ]
    record = {"format": 1, "trigger": "codemark", "salt": "salt", "cues": cues}
    journal = triggers_journal(out, Keyring()["mine"])
    journal.path.unlink()
    journal.append([record])

    def suspect(prompt):
        return '"' if prompt[-2] in "abchikopqr" else "'"

    assert 10 ** audit(out, system=suspect, budget=20).log10_p == pytest.approx(2**-20)
    journal.path.unlink()
    journal.append([record | {"format": 2}])
    with pytest.raises(CountermarkError, match="newer"):
        audit(out, system=suspect)
