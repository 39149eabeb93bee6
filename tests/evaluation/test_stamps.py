import importlib
import sys

import pytest
import toy

from countermark.evaluation.cache import code_stamp
from countermark.evaluation.experiment import evaluate
from countermark.evaluation.plan import Arm, Plan


def test_a_model_saved_again_is_not_answered_from_the_cache(keyring, toy_folder, tmp_path):
    key = keyring.create("k", model=toy_folder, secret=bytes(32))
    plan = Plan([Arm(key)], ["yes"], lengths=[20], model=str(tmp_path / "model"))
    samples = []
    for seed in (1, 2):
        toy.save_model(tmp_path / "model", seed=seed)
        samples.append([arm["samples"] for arm in evaluate(plan, tmp_path)["arms"]])
    assert all(before != after for before, after in zip(*samples, strict=True))


@pytest.mark.parametrize(("folder", "changes"), [("project", 3), ("site-packages", 2)])
def test_an_edit_to_a_plug_ins_files_changes_its_stamp(tmp_path, monkeypatch, folder, changes):
    """Among installed libraries, a module beside the package is not the plug-in's."""
    (package := tmp_path / folder / "stamped").mkdir(parents=True)
    (package / "inner").mkdir()
    for name in ("__init__", "inner/scheme"):
        (package / f"{name}.py").write_text("")
    monkeypatch.syspath_prepend(package.parent)
    module = importlib.import_module("stamped.inner.scheme").__name__
    stamps = {code_stamp(module)}
    for name in ("inner/scheme.py", "rule.py", "../beside.py", "../notes.txt"):
        (package / name).write_text("X = 1")
        stamps.add(code_stamp(module))
    for name in ("stamped", "stamped.inner", module):
        del sys.modules[name]
    assert len(stamps) == 1 + changes
