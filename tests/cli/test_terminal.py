"""Users' text stays text in a terminal, whatever it holds and whatever the encoding."""

import io
import json
import re
import sys
import unicodedata
from dataclasses import replace

import openpyxl
import pytest
import toy

from countermark.cli import main

FORGED = "Marked with key someone"
# Half an emoji, the two bytes of a C1 escape, bidi controls, and each way to end a line.
NAMES = [
    "half\ud83d",
    "\udcc2\udc9b2J",
    "\x1b[2J\x9b2J",
    "\u202etxt\u2067",
    *(f"a{end}{FORGED}" for end in "\n\r\x0b\x85\u2028\u2029"),
]


@pytest.fixture
def key(keyring):
    return keyring.add(toy.profile())


def assert_inert(result):
    shown = result.out + result.err
    assert not any(line.strip().startswith(FORGED) for line in shown.splitlines())
    for character in set(shown) - {"\n"}:
        assert unicodedata.category(character) not in ("Cc", "Cf", "Zl", "Zp"), ascii(character)


def test_ids_stay_text(cli, key, tmp_path):
    text, table = toy.text(key), tmp_path / "posts.jsonl"
    table.write_text("".join(json.dumps({"id": it, "text": text + it}) + "\n" for it in NAMES))
    result = cli("detect", table)
    assert_inert(result)
    assert result.status == 0 and result.out.count(f"key {key.name}") == len(NAMES)
    assert [row["id"] for row in toy.json_lines(cli("detect", table, "--json").out)] == NAMES
    assert cli("scan", table, "-o", tmp_path / "rows.jsonl", "--workers", 1).status == 0


@pytest.mark.parametrize("name", NAMES[1:], ids=ascii)
def test_file_names_stay_text(cli, key, tmp_path, name):
    (folder := tmp_path / "posts").mkdir()
    (folder / f"{name}.txt").write_text(toy.text(key))
    (folder / f"{name}.jsonl").write_text(json.dumps({"text": toy.text(key)}) + "\n{\n")
    for result in (
        cli("detect", folder),
        cli("detect", tmp_path / name),
        cli("scan", folder, "-o", tmp_path / f"{name}.jsonl", "--workers", 1),
    ):
        assert_inert(result)
        assert result.out or result.err


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_errors_stay_text(cli, key, name):
    for arguments in ([name], ["detect", f"--{name}"], ["detect", "--key", name]):
        result = cli(*arguments)
        assert_inert(result)
        assert result.status == 2 and len(result.err.splitlines()) == 1


def test_sheet_names_stay_text(cli, key, tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet(f"\u202e\n{FORGED}")):
        sheet.append(["text"])
        sheet.append([toy.text(key)])
    book.save(tmp_path / "posts.xlsx")
    result = cli("detect", tmp_path / "posts.xlsx")
    assert_inert(result)
    assert FORGED in result.out


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_what_the_output_cannot_encode_is_escaped(key, tmp_path, monkeypatch, encoding):
    (tmp_path / "posts").mkdir()
    (tmp_path / "posts" / "пост.txt").write_text(toy.text(key) + " да")
    output = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", output)
    monkeypatch.setattr(sys, "argv", ["countermark", "detect", "--colour", f"{tmp_path}/posts"])
    with pytest.raises(SystemExit) as stop:
        main()
    shown = output.buffer.getvalue()
    assert not stop.value.code and rb"\u0442.txt: Marked" in shown and rb"\u0434\u0430" in shown


def test_a_keys_model_and_a_coloured_text_stay_text(cli, keyring):
    key = keyring.add(replace(toy.profile(), model="".join(NAMES[2:])))
    text = (toy.text(key) + "".join(NAMES[2:])).encode()
    for result in (cli("keys"), cli("detect", "--colour", stdin=text)):
        result.out = re.sub("\x1b\\[[0-9;]*m", "", result.out)
        assert_inert(result)
        assert result.status == 0 and FORGED in result.out


def test_a_named_keyring_needs_no_home(cli, key, monkeypatch):
    for name in ("HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", lambda uid: {}[uid])
    assert key.name in cli("keys").out
    monkeypatch.delenv("COUNTERMARK_KEYRING")
    assert "no home folder" in cli("keys").err
