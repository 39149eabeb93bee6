import toy

from countermark.evaluation.experiment import evaluate
from countermark.evaluation.plan import Arm, Plan
from countermark.evaluation.stamps import code_stamp


def test_a_model_saved_again_is_not_answered_from_the_cache(keyring, toy_folder, tmp_path):
    key = keyring.create("k", model=toy_folder, secret=bytes(32))
    plan = Plan([Arm(key)], ["yes"], lengths=[20], model=str(tmp_path / "model"))
    samples = []
    for seed in (1, 2):
        toy.save_model(tmp_path / "model", seed=seed)
        samples.append([arm["samples"] for arm in evaluate(plan, tmp_path)["arms"]])
    assert all(before != after for before, after in zip(*samples, strict=True))


def test_an_edit_to_a_helper_beside_a_scheme_changes_its_stamp(tmp_path, monkeypatch):
    (package := tmp_path / "stamped").mkdir()
    files = {"__init__": "", "scheme": "def f():\n from .rule import X", "rule": "import beside"}
    for name, source in files.items():
        (package / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module, stamps = __import__("stamped.scheme").scheme.__name__, []
    for name, value in (("beside", 1), ("beside", 2), ("unused", 3)):
        (tmp_path / f"{name}.py").write_text(f"X = {value}")
        stamps.append(code_stamp(module))
    assert stamps[0] != stamps[1] == stamps[2]
