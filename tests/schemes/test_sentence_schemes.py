import json
import math

import numpy as np
import pytest
import samples
from samples.sentences import STOCK, write
from scipy import stats

from countermark import CountermarkError, Profile, detect
from countermark.schemes import make_scheme
from countermark.stats.nulls import log_urns_tail

MADE = samples.of("semstamp")


@pytest.mark.parametrize("draws", [[1] * 12, [3, 0, 1, 8, 5], [8, 8], [7, 2, 2]])
def test_the_tail_is_that_of_a_sum_of_hypergeometrics(draws):
    chances = np.ones(1)
    for count in draws:
        chances = np.convolve(chances, stats.hypergeom.pmf(range(min(count, 2) + 1), 8, 2, count))
    for hits in range(len(chances)):
        tail = math.exp(log_urns_tail(8, 2, np.array(draws), hits))
        assert tail == pytest.approx(chances[hits:].sum())


@pytest.mark.parametrize(
    "regions",
    [[5] * 12, [1, 2] * 20, np.random.default_rng(0).zipf(1.5, 60) % 32],
    ids=["one meaning", "two in turn", "a few common ones"],
)
def test_p_values_hold_over_random_keys_however_meanings_recur(regions):
    scheme, regions = make_scheme("semstamp", {}), np.array(regions)
    log_ps = [scheme.search(secret.to_bytes(32), regions)[0] for secret in range(1000)]
    for alpha in (0.2, 0.02):
        flagged = int((np.exp(log_ps) <= alpha).sum())
        assert stats.binomtest(flagged, 1000, alpha, "greater").pvalue > 1e-3
    assert min(log_ps) < math.log(0.1)


@pytest.mark.real_model
def test_short_sentences_neither_count_nor_break_the_chain():
    key = MADE.profile("semstamp")
    text = write(key, 12)
    padded = "Dear Sam,\n\n" + text.replace("today. ", "today. Yes. ") + "\n\nBest wishes"
    assert detect(padded, key).log10_p == detect(text, key).log10_p <= math.log10(0.25**12) + 1e-9
    assert detect(write(key, 7), key).verdict == "too_short"


@pytest.mark.real_model
def test_a_passage_is_found_among_other_sentences():
    key = MADE.profile("semstamp")
    before, passage = " ".join(STOCK[:50]), write(key, 20)
    [span] = detect(f"{before} {passage} {' '.join(STOCK[50:80])}", key).spans
    assert abs(span.start - len(before)) < 300 and abs(span.end - len(before + passage)) < 300


@pytest.mark.real_model
def test_keygen_fits_clusters_that_are_stored_and_not_listed(cli, keyring, toy_folder, tmp_path):
    texts = tmp_path / "texts.txt"
    texts.write_text(" ".join(STOCK[:80]))
    # With only eight clusters, some keys leave too few new pairs for 14 sentences to pass.
    (secret := tmp_path / "secret").write_bytes(b"k" * 32)
    options = ("--scheme", "k-semstamp", "--model", toy_folder, "--fit", texts)
    options += ("--secret-file", secret)
    refused = cli("keygen", "k", *options)
    assert refused.status == 2 and "needs 320 different sentences in all, and got 80" in refused.err
    assert cli("keygen", "k", *options, "--set", "clusters=8").status == 0
    assert keyring["k"].scheme.centres and "clusters=8" in (listed := cli("keys").out)
    assert len(listed) < 400 and "centres" not in json.loads(cli("keys", "--json").out)["settings"]
    assert detect(write(keyring["k"], 14)).key == "k"


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("k-semstamp", {}, "--fit needs"),
        ("k-semstamp", {"settings": {"centres": "AAAA"}, "fit": STOCK}, "cannot be set"),
        ("semstamp", {"fit": STOCK}, "learns nothing"),
    ],
)
def test_a_bad_fit_is_refused(scheme, options, message, toy_folder):
    with pytest.raises(CountermarkError, match=message):
        Profile.create("k", model=toy_folder, scheme=scheme, **options)
