"""`recipients`, and `--for` and `--for-each`, from marking to `detect` and `scan`."""

import hashlib
import json

import pytest
import toy
from format.covers import long_prose

from countermark.editing.copies import copy_names

AWKWARD = [
    "../../up",
    "CON",
    "=SUM(A1)",
    "-rf",
    "Ann Lee",
    "ann lee",
    "Ann/Lee",
    "李雷",
    "..",
    "é" * 200,
]


@pytest.fixture
def memo(cli, tmp_path):
    assert cli("keygen", "memo", "--scheme", "invisible").status == 0
    (path := tmp_path / "memo.txt").write_text(long_prose(1500, seed=1))
    return path


def test_a_copy_is_recorded_and_traced(cli, memo, tmp_path):
    assert cli("mark", "memo", memo, "--for", "Ann Lee", "-o", tmp_path / "a.txt").status == 0
    [ann] = toy.json_lines(cli("recipients", "memo", "--json").out)
    [copy] = ann["copies"]
    assert copy["what"].endswith("memo.txt") and copy["time"] >= ann["added"]
    assert copy["sha256"] == hashlib.sha256((tmp_path / "a.txt").read_bytes()).hexdigest()
    assert f"Recipient: Ann Lee (number {ann['number']})." in cli("detect", tmp_path / "a.txt").out
    assert "Ann Lee" in cli("recipients", "memo").out and "1 recipient)" in cli("keys").out


def test_adding_twice_adds_once(cli, memo, tmp_path):
    (names := tmp_path / "names.txt").write_text("Bob\r\n\r\nCy\r\n")
    assert "Added 2 recipients" in cli("recipients", "memo", "add", "Ann", "Bob").out
    assert "Added 1 recipient " in cli("recipients", "memo", "add", "--from", names).out
    listed = toy.json_lines(cli("recipients", "memo", "--json").out)
    assert [it["name"] for it in listed] == ["Ann", "Bob", "Cy"]


def test_each_gets_a_file_of_their_own_inside_the_folder(cli, memo, tmp_path):
    (names := tmp_path / "names.txt").write_text("\n".join([*AWKWARD, "Ann Lee"]), "utf-8")
    assert cli("mark", "memo", memo, "--for-each", names, "-o", tmp_path / "out").status == 0
    assert cli("scan", tmp_path / "out", "-o", tmp_path / "r.jsonl", "--workers=1").status == 0
    rows = toy.json_lines((tmp_path / "r.jsonl").read_text())
    files = {it["recipient"]: it["file"].rpartition("/")[2] for it in rows}
    assert files == copy_names("memo.txt", AWKWARD)
    assert len({it.casefold() for it in files.values()}) == len(AWKWARD)
    assert all(it.startswith("memo-") and len(it.encode()) < 255 for it in files.values())
    assert files["Ann Lee"] == "memo-Ann-Lee.txt"


def test_stacked_keys_name_one_recipient(cli, memo, tmp_path):
    cli("keygen", "letters", "--scheme", "homoglyph", "--set", "letters=true")
    cli("mark", "memo", memo, "--also", "letters", "--for", "Ann", "-o", tmp_path / "a.txt")
    spans = json.loads(cli("detect", tmp_path / "a.txt", "--json").out)["spans"]
    assert {(it["key"], it["recipient"]) for it in spans} == {("memo", "Ann"), ("letters", "Ann")}
    assert "further payload" not in cli("detect", tmp_path / "a.txt").out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mark memo {memo} --for Ann --payload 2a", "only one"),
        ("mark memo {memo} --for-each {memo}", "needs -o"),
        ("mark memo {memo} --for-each {bad} -o {out}", "line 2"),
        ("recipients memo add", "add WHO"),
        ("recipients memo Ann", "add WHO"),
    ],
)
def test_a_bad_call_leaves_nothing_behind(cli, memo, keyring, tmp_path, line, cause):
    (bad := tmp_path / "bad.txt").write_text("Ann\nB\x1b[2Job")
    result = cli(*line.format(memo=memo, bad=bad, out=tmp_path / "out").split())
    assert result.status == 2 and cause in result.err and "\x1b" not in result.err
    assert not len(keyring["memo"].recipients) and not (tmp_path / "out").exists()


def test_a_name_that_was_edited_into_the_record_stays_inert(cli, memo, keyring, tmp_path):
    cli("mark", "memo", memo, "--for", "Ann", "-o", tmp_path / "a.txt")
    path = keyring.folder / "memo.recipients"
    path.write_text(path.read_text().replace("Ann", r"A\u001b[2J\nnn") + "half a li\n")
    listing = cli("recipients", "memo")
    assert "1 damaged line" in listing.err
    for shown in (listing.out, cli("detect", tmp_path / "a.txt").out):
        assert "A\ufffd[2J nn" in shown


def test_replies_go_to_each_line_s_recipient(cli, toy_folder, tmp_path):
    cli("keygen", "chat", "--model", toy_folder, "--scheme", "gumbel", "--payload-bits", "32")
    (prompts := tmp_path / "p.jsonl").write_text(
        '{"prompt": "yes"}\n{"prompt": "no", "recipient": "Bob"}'
    )
    result = cli("generate", "chat", "--prompts", prompts, "--for", "Ann", "--json")
    assert [it["recipient"] for it in toy.json_lines(result.out)] == ["Ann", "Bob"]
    listed = toy.json_lines(cli("recipients", "chat", "--json").out)
    assert [[copy["what"] for copy in it["copies"]] for it in listed] == [["reply"], ["reply"]]
