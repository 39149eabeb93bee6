"""The record of a key's recipients: under many writers, in copies of the key, and when damaged."""

import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import toy
from format.covers import long_prose

from countermark import CountermarkError, Detector, Keyring, KeyringError, detect, mark
from countermark.keys import recipients
from countermark.keys.secret_files import secret_files

PROSE = long_prose(1500, seed=1)


@pytest.fixture
def key(keyring):
    return keyring.create("memo", scheme="homoglyph")


def copy_of(keyring, folder):
    return Keyring(shutil.copytree(keyring.folder, folder))


WRITER = """
import json, sys
from countermark import Keyring
key = Keyring()["memo"]
names = [it for n in range(25) for it in (f"shared {n}", f"own {sys.argv[1]} {n}")]
print(flush=True)
input()
print(json.dumps({name: key.payload_for(name) for name in names}))
"""


def test_writers_in_many_processes_agree_and_lose_nothing(keyring, key):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, it], **pipes) for it in "abc"]
    for it in writers:
        it.stdout.readline()
    for it in writers:
        it.stdin.write(b"\n")
    given = [json.loads(it.communicate()[0]) for it in writers]
    stored = {it.name: it.number for it in key.recipients}
    assert all(it.items() <= stored.items() for it in given)
    assert len(set(stored.values())) == 100
    assert (keyring.folder / "memo.recipients").read_text().count("\n") == 100


def test_a_detector_names_those_added_after_it_was_made(keyring, key):
    detector, stamp = Detector(keyring), keyring.stamp()
    found = detector.detect(mark(Keyring(keyring.folder)["memo"], PROSE, recipient="Ann Lee"))
    assert found.recipient == found.spans[0].recipient == "Ann Lee"
    assert keyring.stamp() == stamp


def test_a_backup_gives_the_number_and_the_name_once_it_is_added(keyring, key, tmp_path):
    backup = copy_of(keyring, tmp_path / "backup")
    text = mark(key, PROSE, recipient="Ann")
    found = detect(text, backup)
    assert (found.marked, found.payload, found.recipient) == (True, key.payload_for("Ann"), None)
    backup["memo"].add_recipients(["Ann"])
    assert detect(text, backup).recipient == "Ann"


def test_copies_that_each_add_names_never_name_the_others(keyring, key, tmp_path):
    other = copy_of(keyring, tmp_path / "other")["memo"]
    key.add_recipients(f"here {n}" for n in range(2000))
    theirs = other.add_recipients(f"there {n}" for n in range(2000))
    assert not any(key.recipients.name_of(it.number) for it in theirs)


def test_a_number_that_two_copies_gave_names_nobody(keyring, key, tmp_path, monkeypatch):
    other, digest = copy_of(keyring, tmp_path / "other"), recipients.hmac.digest

    def colliding(secret, message, name):
        return bytes(32) if message.startswith(b"0 ") else digest(secret, message, name)

    monkeypatch.setattr(recipients.hmac, "digest", colliding)
    assert key.payload_for("Ann") == other["memo"].payload_for("Bob") == "00000000"
    assert key.payload_for("Cy") != "00000000"
    other.export("memo", keyring.folder)
    assert key.recipients.name_of("00000000") is None
    assert key.recipients.name_of(key.payload_for("Ann")) == "Ann"


def test_an_export_merges_the_record_and_an_outer_one_has_none(keyring, tmp_path):
    key = keyring.add(toy.profile().with_payload_bits(32))
    key.recipients.note_copy(key.add_recipients(["Ann"])[0].name, "reply", "00")
    for _ in range(2):
        whole = keyring.export(key.name, tmp_path / "whole")
    assert list(whole.recipients) == list(key.recipients)
    assert whole.recipients.copies() == key.recipients.copies() != []
    keyring.export(key.name, tmp_path / "outer", outer_only=True)
    assert not any(b"Ann" in it.read_bytes() for it in (tmp_path / "outer").glob("*.*"))


def test_a_torn_line_costs_no_other_name(keyring, key):
    key.add_recipients(["Ann", "Bob"])
    number, path = key.payload_for("Bob"), keyring.folder / "memo.recipients"
    path.write_bytes(path.read_bytes()[:-9])
    assert [it.name for it in key.recipients] == ["Ann"]
    assert key.payload_for("Bob") == number
    reread = Keyring(keyring.folder)["memo"].recipients
    assert ([it.name for it in reread], reread.damaged_lines) == (["Ann", "Bob"], 1)


def test_a_name_whose_line_is_deleted_is_forgotten(keyring, key):
    number, path = key.payload_for("Ann"), keyring.folder / "memo.recipients"
    key.add_recipients(["Bob"])
    path.write_text(path.read_text().splitlines()[1])
    assert key.recipients.name_of(number) is None
    assert [it.name for it in key.recipients] == ["Bob"]


def test_a_worker_without_the_keyring_keeps_the_names_and_adds_none(keyring, key):
    number = key.payload_for("Ann")
    sent = pickle.dumps(keyring["memo"])
    shutil.rmtree(keyring.folder)
    far = pickle.loads(sent)
    assert far.recipients.name_of(number) == "Ann"
    with pytest.raises(KeyringError, match="no longer there"):
        far.payload_for("Bob")


@pytest.mark.parametrize("name", ["", " ", "a\nb", "\x1b[2J", "a\u202eb", "\ud83d", "x" * 257, 7])
def test_a_bad_name_is_refused_with_its_whole_list(key, name):
    with pytest.raises(CountermarkError, match="recipient's name"):
        key.add_recipients(["Ann", name])
    assert not len(key.recipients)


def test_spellings_that_look_alike_are_one_name(key):
    assert key.payload_for("Zoe\u0308 ") == key.payload_for("Zo\xeb") != key.payload_for("Zoe")


def test_the_record_is_private_and_is_never_published(keyring, key):
    mark(key, PROSE, recipient="Ann")
    files = {keyring.folder / f"memo.{it}" for it in ("recipients", "copies")}
    assert {it.stat().st_mode & 0o777 for it in files} == {0o600}
    assert files <= secret_files(keyring.folder.iterdir(), key)


def test_a_key_of_format_1_is_told_how_to_make_room(keyring):
    key = keyring.add(replace(toy.profile(), format=1))
    with pytest.raises(KeyringError, match=f"allow-payloads {key.name} 32"):
        key.payload_for("Ann")
    key = keyring.allow_payloads(key.name, bits=32)
    assert detect(toy.text(key, payload=key.payload_for("Ann")), keyring).recipient == "Ann"


def test_the_record_names_from_less_text_and_changes_no_verdict():
    key, bare = (toy.profile().with_payload_bits(32) for _ in range(2))
    key.add_recipients(map(str, range(1000)))
    texts = toy.texts(key, 60, rows=12, payload=key.payload_for("7"), spread=4)
    found, without = (Detector(it).detect_many(texts) for it in (key, bare))
    assert [it.log10_p for it in found] == [it.log10_p for it in without]
    assert {it.recipient for it in found} <= {"7", None}
    assert sum(bool(it.recipient) for it in found) > sum(bool(it.payload) for it in without)
