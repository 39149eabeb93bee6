import numpy as np
import pytest
import toy

from countermark import CountermarkError, Keyring, detect, generate, mark, mark_stream, watermark


def test_a_retired_key_detects_as_before_and_generates_nothing(keyring, cli, toy_folder):
    text = toy.text(keyring.create("old", model=toy_folder))
    before = detect(text)
    assert cli("keys", "retire", "old").status == 0
    assert before.marked and detect(text) == before
    for use in (lambda: generate("old", "yes"), lambda: watermark("old")):
        with pytest.raises(CountermarkError, match="retired"):
            use()
    refused = cli("generate", "old", "yes")
    assert (refused.status, refused.out) == (2, "") and "retired" in refused.err


def test_a_retired_key_marks_no_existing_text(keyring, cli):
    keyring.create("old", scheme="homoglyph")
    marked = mark("old", cover := toy.text(None))
    keyring.retire("old")
    assert detect(marked).key == "old"
    with pytest.raises(CountermarkError, match="retired"):
        list(mark_stream("old", [cover]))
    assert "retired" in cli("mark", "old", "-", stdin=cover.encode()).err
    assert "retired" in cli("keys").out


def test_retirement_reaches_copies_and_an_older_copy_does_not_undo_it(keyring, tmp_path):
    active, copies = keyring.add(toy.profile()), Keyring(tmp_path / "copies")
    copies.add(active)
    assert copies.add(keyring.retire(active.name)).retired
    assert copies.add(active).retired


def test_renaming_a_key_cannot_bring_it_back_by_accident(keyring):
    keyring.create("old", scheme="homoglyph")
    keyring.retire("old")
    (keyring.folder / "old.json").rename(keyring.folder / "new.json")
    with pytest.raises(CountermarkError, match="belongs to no key"):
        keyring["new"]


def test_the_stamp_changes_with_every_change_and_not_otherwise(keyring):
    name = keyring.add(toy.profile()).name
    stamps = [keyring.stamp()]
    for change in (
        lambda: keyring.set_boilerplate(name, np.array([[11, 0]], np.uint64)),
        lambda: keyring.retire(name),
        lambda: keyring.create("other", scheme="homoglyph"),
    ):
        change()
        stamps.append(keyring.stamp())
    list(keyring)
    assert len(set(stamps)) == 4 and keyring.stamp() == stamps[-1]
