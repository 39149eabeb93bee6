import json

import pytest
import toy
from scipy import stats

from countermark import CountermarkError, Detector, Keyring, detect
from countermark.evaluation.calibration import calibrate


def invoices(count, seed):
    """A template of 200 tokens around two fields of 15."""
    head, middle, foot = (toy.text(None, n, seed=n) for n in (60, 65, 75))
    fields = toy.texts(None, 15, rows=2 * count, seed=seed)
    return [head + a + middle + b + foot for a, b in zip(fields[::2], fields[1::2], strict=True)]


def unluckiest_key(variant):
    invoice = invoices(1, 0)[0]
    keys = (toy.profile(variant, secret) for secret in range(300))
    return min(keys, key=lambda key: detect(invoice, key).log10_p)


@pytest.mark.parametrize("variant", ["gumbel", "nested", "kgw-minhash", "kgw-selfhash"])
def test_a_shared_template_breaks_one_keys_rate_until_it_is_calibrated(variant):
    result = calibrate(unluckiest_key(variant), invoices(300, 1), alpha=0.05)
    assert result.rates[0].before.value > 0.3 and result.rates[0].after.low <= 0.05
    fresh = Detector(result.profile, alpha=0.05).detect_many(invoices(500, 2))
    flagged = sum(found.marked for found in fresh)
    assert flagged <= stats.binom.ppf(0.999, 500, 0.05)
    invoice = invoices(1, 3)[0]
    [span] = detect(invoice + toy.text(result.profile, 100, spread=1), result.profile).spans
    assert span.start > len(invoice) / 5


def test_the_command_stores_the_boilerplate_beside_an_unchanged_profile(cli, keyring, tmp_path):
    key, texts = keyring.add(toy.profile()), invoices(40, 1)
    (tmp_path / "corpus/more").mkdir(parents=True)
    lines = (json.dumps({"body": text}) for text in texts[1:])
    (tmp_path / "corpus/all.jsonl").write_text("\n".join(lines))
    (tmp_path / "corpus/more/one.txt").write_text(texts[0], "utf-8")
    stored = (keyring.folder / f"{key.name}.json").read_bytes()
    call = ("calibrate", key.name, tmp_path / "corpus", "--field", "body")

    assert "Nothing was stored" in cli(*call, "--no-save").out
    assert detect(texts[0], Keyring()).tokens_scored > 200
    assert toy.json_lines(cli(*call, "--json").out)[0]["documents"] == 40
    assert detect(texts[0], Keyring()).tokens_scored < 40
    assert (keyring.folder / f"{key.name}.json").read_bytes() == stored


def test_a_second_calibration_keeps_the_first_unless_told(cli, keyring, tmp_path):
    key, invoice = keyring.add(toy.profile()), invoices(1, 2)[0]
    letters = [toy.text(None, 50, seed=9) + text for text in toy.texts(None, 20, rows=20)]
    for name, texts in (("invoices", invoices(20, 1)), ("letters", letters)):
        (path := tmp_path / f"{name}.jsonl").write_text(
            "\n".join(json.dumps({"text": text}) for text in texts)
        )
        cli("calibrate", key.name, path)
    assert max(detect(text).tokens_scored for text in (invoice, letters[0])) < 40
    cli("calibrate", key.name, path, "--afresh")
    assert detect(invoice).tokens_scored > 200


def test_marked_or_empty_documents_teach_nothing():
    key = toy.profile()
    with pytest.raises(CountermarkError, match="document 31 is marked"):
        calibrate(key, [*invoices(30, 1), *[toy.text(key)] * 3])
    with pytest.raises(CountermarkError, match="got 0"):
        calibrate(key, [""] * 30)
