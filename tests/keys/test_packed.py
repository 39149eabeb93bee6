"""Packed keys, backups and checks."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import toy

from countermark import Keyring, KeyringError, detect, mark
from countermark.keys import model_files
from countermark.keys.profile_file import profile_digest


@pytest.fixture
def key(keyring, tmp_path, monkeypatch):
    """A stored key whose model is the folder toy/."""
    monkeypatch.chdir(tmp_path)
    Path("toy").mkdir()
    Path("toy/tokenizer.json").write_bytes(toy.tokenizer().read())
    return keyring.add(toy.profile("words"))


@pytest.fixture
def packed(cli, key, monkeypatch):
    def pack():
        monkeypatch.setenv("COUNTERMARK_PACKED_KEYS", line := cli("keys", "pack", key.name).out)
        monkeypatch.delenv("COUNTERMARK_KEYRING")
        return line

    return pack


def test_a_key_in_a_variable_is_the_whole_key(packed, key, keyring):
    [ann] = key.add_recipients(["Ann"])
    keyring.set_boilerplate(key.name, np.array([[2**63 + 5, 1]], np.uint64))
    stored = keyring.retire(key.name)
    assert len(packed()) < 700
    [own] = Keyring()
    assert (profile_digest(own), own.retired) == (profile_digest(stored), True)
    assert own.recipients.name_of(ann.number) == "Ann"
    assert detect(toy.text(key)).key == key.name
    assert Keyring(Keyring().folder).names() == [key.name]


def test_packed_keys_refuse_what_they_could_not_keep(packed, key, cli):
    number = key.payload_for("Ann")
    packed()
    assert Keyring()[key.name].payload_for("Ann") == number
    with pytest.raises(KeyringError, match="pack it again"):
        Keyring()[key.name].payload_for("Bo")
    for command in (["keys", "retire", key.name], ["keygen", "new", "--scheme", "unispach"]):
        assert "pack it again" in cli(*command).err


@pytest.mark.parametrize("cut", [slice(0, -9), slice(3, None), slice(0, 19)])
def test_a_damaged_line_is_refused_and_not_shown(packed, cli, monkeypatch, cut):
    monkeypatch.setenv("COUNTERMARK_PACKED_KEYS", (line := packed())[cut])
    result = cli("keys")
    assert result.status == 2 and "keys pack" in result.err and line[25:40] not in result.err


def test_a_file_is_private_and_is_followed(cli, key, keyring):
    cli("keys", "pack", key.name, "-o", "one")
    assert os.name != "posix" or not Path("one").stat().st_mode & 0o77
    assert cli("keys", "pack", key.name, "-o", "one").status == 2
    served, memo = Keyring("one"), keyring.create("memo", scheme="unispach")
    assert served.names() == [key.name]
    cli("keys", "pack", "memo", "-o", "two")
    Path("two").replace("one")
    assert detect(mark(served["memo"], toy.text(None)), memo).marked and not served.holds(key)


def test_only_the_tokenizer_with_the_keys_hash_is_used(packed, key, keyring, monkeypatch):
    packed()
    definition, asked = Path("toy/tokenizer.json").read_bytes(), []

    def hub(url, **options):
        asked.append(url)
        return SimpleNamespace(content=served, raise_for_status=lambda: None)

    monkeypatch.setattr("huggingface_hub.get_session", lambda: SimpleNamespace(get=hub))
    Path("toy/tokenizer.json").write_bytes(served := definition + b" ")
    with pytest.raises(KeyringError, match="COUNTERMARK_TOKENIZERS"):
        Keyring()[key.name].tokenizer.read()
    shutil.rmtree("toy")
    served = definition
    assert Keyring()[key.name].tokenizer.read() == definition
    assert asked[-1].endswith("/toy/resolve/main/tokenizer.json")
    served = b""
    monkeypatch.setenv(model_files.TOKENIZERS, str(keyring.folder / "tokenizers"))
    assert Keyring()[key.name].tokenizer.read() == definition


def test_check_names_what_a_backup_lacks(cli, key, keyring):
    assert cli("keys", "backup", "copy").status == 0
    key.add_recipients(["Ann"])
    keyring.retire(key.name)
    keyring.create("memo", scheme="unispach")
    result = cli("keys", "check", "--against", "copy")
    assert result.status == 2
    assert all(
        it in result.out for it in ("its recipients", "its retirement", "no key named 'memo'")
    )
    cli("keys", "backup", "copy")
    assert cli("keys", "check", "--against", "copy").status == 0
    shutil.rmtree(keyring.folder)
    assert cli("keys", "check").status == 2
    assert cli("keys", "backup", keyring.folder, "--keyring", "copy").status == 0
    assert [it.name for it in Keyring()[key.name].recipients] == ["Ann"]


def test_a_backup_holds_who_got_which_copy(cli, key):
    key.add_recipients(["Ann"])
    cli("keys", "backup", "copy")
    key.recipients.note_copy("Ann", "a.pdf", "00" * 32)
    assert "lacks some of its record of copies" in cli("keys", "check", "--against", "copy").out
    cli("keys", "backup", "copy")
    cli("keys", "pack", key.name, "-o", "line")
    assert [cli("keys", "check", "--against", it).status for it in ("copy", "line")] == [0, 0]


def test_check_finds_each_damaged_or_open_part(cli, key, keyring):
    keyring.create("memo", scheme="unispach")
    (keyring.folder / "memo.json").write_text("{}")
    next((keyring.folder / "tokenizers").iterdir()).write_text("{}")
    for path in (keyring.folder, keyring.folder / "memo.json"):
        path.chmod(0o755)
    lines = cli("keys", "check").out.splitlines()
    assert "'memo' is damaged" in lines[0] and "not the tokenizer" in lines[1]
    assert os.name != "posix" or "every user can read" in lines[2]
    assert cli("keys", "backup", "copy").status == 2


def test_a_layout_keys_originals_are_checked_and_never_packed(cli, key, keyring):
    originals = keyring.create("paper", scheme="layout").originals
    cli("keys", "backup", "copy")
    originals.add("ab" * 16, bytes(32), [("page", b"some words")])
    originals.issue("ab" * 16, "2a")
    assert "lacks some of its marked documents" in cli("keys", "check", "--against", "copy").out
    next(keyring.folder.rglob("*.sealed")).write_bytes(b"PK")
    assert "is damaged" in cli("keys", "check").out
    assert "needs a folder" in cli("keys", "pack", "paper").err
