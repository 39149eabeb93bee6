"""A backup of a new key finds every text that the key ever marks."""

import shutil
from dataclasses import replace

import pytest
import toy

from countermark import CountermarkError, Detector, Keyring, detect, generate, watermark


def format_1(**options):
    return replace(toy.profile(**options), format=1)


def test_the_profile_and_its_tokenizer_are_a_whole_backup(cli, keyring, toy_folder, tmp_path):
    cli("keygen", "k", "--model", toy_folder, "--payload-bits", 8, "--payload-bits", 16)
    backup = shutil.copytree(keyring.folder, tmp_path / "backup")
    assert {path.name for path in backup.iterdir()} == {"k.json", "tokenizers"}
    for payload in ("2a", "c0de"):
        text = cli("generate", "k", "no", "--payload", payload, "--within", 99, "--seed", 1).out
        assert detect(text, Keyring(backup)).payload == payload


@pytest.mark.parametrize(("bits", "advice"), [(None, "--payload-bits 16"), (32, "8 hex digits")])
def test_nothing_writes_a_length_that_a_backup_lacks(cli, keyring, toy_folder, bits, advice):
    key = keyring.create("k", model=toy_folder, payload_bits=bits)
    before = keyring.stamp()
    for write in (
        lambda: generate(key, "no", payload="c0de"),
        lambda: watermark(key, payload="c0de"),
    ):
        with pytest.raises(CountermarkError, match=advice):
            write()
    for command in (("generate", "k", "no"), ("mark", "k", "-")):
        refused = cli(*command, "--payload", "c0de", stdin=toy.text(None).encode())
        assert (refused.status, refused.out) == (2, "") and advice in refused.err
    assert "backups would miss" in cli("keys", "allow-payloads", "k", 16).err
    assert keyring.stamp() == before


def test_a_profile_that_lost_a_length_is_called_damaged(keyring):
    name = keyring.add(toy.profile().with_payload_bits(52)).name
    path = keyring.folder / f"{name}.json"
    path.write_text(path.read_text().replace("\n    52\n", ""))
    with pytest.raises(CountermarkError, match="damaged"):
        keyring[name]


def test_a_format_1_key_gains_a_length_only_when_told_and_passes_it_on(cli, keyring, tmp_path):
    name = keyring.add(format_1()).name
    text = toy.text(format_1().with_payload_bits(16), payload="c0de", spread=1)
    assert f"allow-payloads {name} 16" in cli("generate", name, "no", "--payload", "c0de").err
    assert not detect(text).marked
    assert cli("keys", "allow-payloads", name, 16).status == 0
    keyring.export(name, tmp_path / "copy")
    assert detect(text).payload == detect(text, Keyring(tmp_path / "copy")).payload == "c0de"


@pytest.mark.parametrize("issued", [["2a"], ["1000002a", "00002a"]])
def test_an_issued_list_that_lost_its_leading_zeros_is_refused(issued):
    for key in (toy.profile(), format_1()):
        with pytest.raises(CountermarkError, match="8 digits, leading zeros"):
            Detector([key.with_payload_bits(32), toy.profile("homoglyph")], issued=issued)
    with pytest.raises(CountermarkError, match="no key carries"):
        Detector(toy.profile(), issued=issued)


def test_an_issued_list_still_supplies_the_length_that_a_format_1_backup_lacks():
    text = toy.text(format_1().with_payload_bits(16), payload="c0de", spread=1)
    assert detect(text, format_1(), issued=["c0de", "beef"]).payload == "c0de"
