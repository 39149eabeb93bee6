"""examples/tournament.py, as a researcher would install, use and edit it."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import toy
from running import example_installed
from scipy import special, stats

from countermark import detect
from countermark.models.causal_lm import LanguageModel
from countermark.schemes import make_scheme


@pytest.fixture
def installed(tmp_path):
    others = dict.fromkeys(("kgw", "misnamed"), "tournament:Tournament")
    with example_installed(tmp_path / "site", **others) as source:
        yield source


@pytest.fixture
def keygen(cli, installed, toy_folder, tmp_path):
    def run(name, scheme, *options):
        (secret := tmp_path / "secret").write_text(name * 32)
        common = "--model", toy_folder, "--secret-file", secret
        return cli("keygen", name, "--scheme", scheme, *common, *options)

    return run


def test_it_is_written_and_found_and_missed_when_gone(cli, keygen, installed):
    assert keygen("mine", "tournament", "--set", "rounds=20").status == 0
    text = cli("generate", "mine", "yes", "--seed", 0, "--max-tokens", 80).out.encode()
    [found] = toy.json_lines(cli("detect", "--json", stdin=text).out)
    assert (found["verdict"], found["scheme"]) == ("marked", "tournament")
    shutil.rmtree(installed.parent)
    gone = cli("detect", stdin=text)
    assert gone.status == 2 and "key 'mine': unknown scheme 'tournament': install" in gone.err


def test_a_name_only_picks_among_installed_schemes(keygen):
    assert make_scheme("kgw", {}).name == "kgw"
    for name in ("tournament:Tournament", "tournament.Tournament"):
        assert "unknown scheme" in keygen("k", name).err
    assert "tournament" not in sys.modules
    assert "with name = 'misnamed'" in keygen("k", "misnamed").err


def test_eval_compares_it_and_writes_only_its_replies_again_after_an_edit(
    cli, keygen, installed, keyring, tmp_path, monkeypatch
):
    keygen("mine", "tournament")
    keygen("usual", "gumbel")
    keyring.create("detects-only", model=keyring["mine"].model, scheme="vllm-gumbel", secret=b"7")
    (prompts := tmp_path / "prompts.txt").write_text("yes\nno")
    call = "eval", "-o", tmp_path / "out", "--prompts", prompts, "--length", 60, "--full-length"

    def found():
        arms = json.loads((tmp_path / "out/report.json").read_text())["arms"]
        return {arm["label"]: arm["lengths"][0]["esr"]["value"] for arm in arms[1:]}

    assert "UNMARKED" not in cli(*call).out
    assert found() == {"mine": 1, "usual": 1}

    def edited(old, new):
        installed.write_text(installed.read_text().replace(old, new))
        del sys.modules["tournament"]
        return cli(*call).out

    complete, batches = LanguageModel.complete, []
    monkeypatch.setattr(
        LanguageModel, "complete", lambda *a, **k: batches.append(None) or complete(*a, **k)
    )
    edited("np.flatnonzero(push)", "[]")
    assert (found(), len(batches)) == ({"mine": 0, "usual": 1}, 1)
    assert "UNMARKED replies wrongly flagged: 100.0%" in edited("[:, 0] & (", "[:, 0] * 0 | (")


def test_the_example_keeps_the_distribution_and_its_p_values_hold(installed):
    keys, row = 4000, np.array([2, 1, 0, -1, -np.inf], np.float32)
    logits = np.tile(row, (keys, 1))
    seeds = np.random.default_rng(0).integers(0, 2**64, (keys, 1), np.uint64)
    make_scheme("tournament", {}).embed(logits, seeds, np.zeros(keys, np.int64), np.ones(keys))
    mean = special.softmax(logits, axis=1).mean(axis=0)
    np.testing.assert_allclose(mean, special.softmax(row), atol=0.025)

    text, key = toy.text(None, 60), toy.profile("tournament")
    found = [
        detect(text, replace(key, keys=key.scheme.keys_from(n.to_bytes(32)))) for n in range(300)
    ]
    assert 5 < sum(10**one.log10_p < 0.2 for one in found) <= stats.binom.ppf(0.999, 300, 0.2)
