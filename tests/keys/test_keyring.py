import json
import pickle
import shutil
import stat
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import toy

from countermark import CountermarkError, Detector, Keyring, Profile, detect, generate

SENTINEL = b"sentinel-secret-0123456789-abcdefghij"


def test_the_folder_is_the_argument_else_the_variable_else_the_data_folder(tmp_path, monkeypatch):
    assert Keyring(tmp_path / "a").folder == tmp_path / "a"
    assert Keyring().folder == tmp_path / "keyring"
    monkeypatch.delenv("COUNTERMARK_KEYRING")
    assert Keyring().folder.parts[-2:] == ("countermark", "keyring")


def test_secrets_are_private_random_and_never_overwritten(keyring, toy_folder):
    first, second = (keyring.create(name, model=toy_folder) for name in "ab")
    assert len({*first.keys, *second.keys}) == 4
    assert stat.S_IMODE((keyring.folder / "a.json").stat().st_mode) == 0o600
    assert stat.S_IMODE(keyring.folder.stat().st_mode) == 0o700
    with pytest.raises(CountermarkError, match="already exists"):
        keyring.create("a", model=toy_folder)
    assert keyring["a"].keys == first.keys


def test_of_racing_writers_exactly_one_wins(keyring):
    def create(_):
        with suppress(CountermarkError):
            return keyring.create("raced", scheme="homoglyph").keys

    with ThreadPoolExecutor(8) as pool:
        winners = list(filter(None, pool.map(create, range(32))))
    assert winners == [keyring["raced"].keys]
    assert [path.name for path in keyring.folder.iterdir()] == ["raced.json"]


@pytest.mark.parametrize("name", ["", "../x", "a/b", ".hidden", "a b", "x" * 65, "a\n"])
def test_names_cannot_be_paths(keyring, name):
    with pytest.raises(CountermarkError, match="name"):
        keyring.create(name, scheme="homoglyph")


def test_two_names_cannot_share_a_secret(keyring):
    keyring.create("a", scheme="homoglyph", secret=SENTINEL)
    with pytest.raises(CountermarkError, match="same secret"):
        keyring.create("b", scheme="homoglyph", secret=SENTINEL)


def test_detection_outlives_the_model(keyring, toy_folder, tmp_path):
    folder = shutil.copytree(toy_folder, tmp_path / "model")
    text = generate(keyring.create("k", model=folder), "yes", min_tokens=80, max_tokens=80).text
    shutil.rmtree(folder)
    assert detect(text, Keyring()).key == detect(text, "k").key == "k"


def test_a_model_without_tokenizer_json_gets_one_built(tmp_path):
    # Laid out as OPT is.
    (tmp_path / "config.json").write_text('{"model_type": "opt"}')
    vocabulary = [*"abcdefghijklmnopqrstuvwxyz", "ab"]
    (tmp_path / "vocab.json").write_text(json.dumps({w: i for i, w in enumerate(vocabulary)}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\na b\n")
    assert Profile.create("opt", model=tmp_path).tokenizer.encode("cab").tolist() == [2, 26]


def test_the_wrong_tokenizer_is_an_error(keyring):
    keyring.add(toy.profile())
    [path] = (keyring.folder / "tokenizers").iterdir()
    path.write_text(toy.engine(toy.LATIN[::-1]).to_str())
    with pytest.raises(CountermarkError, match="not the tokenizer"):
        detect("some text", Keyring())
    path.unlink()
    with pytest.raises(CountermarkError, match="tokenizers"):
        detect("some text", Keyring())


def test_an_export_holds_the_outer_key_and_what_it_has_learned_and_no_more(keyring, tmp_path):
    name = keyring.add(toy.profile("gumbel").with_payload_bits(16)).name
    key = keyring.set_boilerplate(name, np.array([[11, 0], [13, 1]], np.uint64))
    export = keyring.export(name, tmp_path / "out", outer_only=True)
    assert export.keys == key.keys[:1] and export.payload_bits == (16,)
    assert export.boilerplate.tolist() == [[11, 0]]
    assert key.keys[1].hex() not in (tmp_path / "out" / f"{name}.json").read_text()
    with pytest.raises(CountermarkError, match="only detects"):
        generate(export, "yes")


def test_exporting_again_keeps_what_the_copy_learned_by_itself(keyring, tmp_path):
    name, other = keyring.add(toy.profile()).name, Keyring(tmp_path / "out")
    keyring.set_boilerplate(name, np.array([[11, 0]], np.uint64))
    keyring.export(name, other.folder)
    other.set_boilerplate(name, np.array([[11, 0], [17, 0]], np.uint64))
    assert keyring.export(name, other.folder).boilerplate.tolist() == [[11, 0], [17, 0]]


def test_a_stored_profile_can_be_sent_to_another_process(keyring):
    key = keyring.add(toy.profile())
    text = toy.text(key)
    assert detect(text, key) == detect(text, pickle.loads(pickle.dumps(key)))


def test_no_repr_or_traceback_shows_a_secret(keyring, toy_folder):
    key = keyring.create("k", model=toy_folder, secret=SENTINEL).with_payload_bits(8)
    shown = (
        f"{key} {keyring} {vars(Detector(key))} {key.keyed(8).code} {detect(toy.text(key), key)}"
    )
    for settings in ({"context": SENTINEL.decode()}, {"context": 0}, {"colour": 1}):
        with pytest.raises(CountermarkError) as caught:
            keyring.create("bad", model=toy_folder, secret=SENTINEL, settings=settings)
        shown += "".join(traceback.format_exception(caught.value))
    forms = [form for it in (SENTINEL, *key.keys) for form in (it.hex(), repr(it)[2:-1])]
    assert not any(form in shown for form in forms)
    assert SENTINEL not in (keyring.folder / "k.json").read_bytes()
