import random

import numpy as np
import pytest
import samples
import toy
from samples import foreign
from scipy import stats

from countermark import CountermarkError, Keyring, detect, generate, mark

SECRET = "9824516539824516"
VARIANTS = [
    ("vllm-gumbel", {}),
    ("vllm-gumbel", {"algorithm": "dual_key_gumbel", "context_width": 1}),
    ("sglang-gumbel", {"context_window": 1}),
    ("transformers-kgw", {}),
    ("transformers-synthid", {"ngram_len": 2}),
    # Far from balanced, and the layers overlap throughout.
    ("transformers-synthid", {"sampling_table_size": 256, "sampling_table_seed": 3}),
]


@pytest.fixture
def keygen(cli, toy_folder):
    def run(scheme, secret, *settings, name="theirs"):
        options = [word for setting in settings for word in ("--set", setting)]
        options += ["--secret-file", "-"] * (secret is not None)
        arguments = "keygen", name, "--scheme", scheme, "--model", toy_folder, *options
        return cli(*arguments, stdin=secret or b"")

    return run


@pytest.mark.parametrize("name", foreign.NAMES)
def test_a_key_from_a_file_finds_its_text(keygen, cli, name):
    assert keygen(name, f"\ufeff{SECRET}\r\n".encode()).status == 0
    key = foreign.profile(name, SECRET)
    text = key.tokenizer.decode(foreign.tokens(key, 100))
    found, listed = cli("detect", "--json", stdin=text.encode()), cli("keys", "--json")
    assert toy.json_lines(found.out)[0]["key"] == "theirs"
    assert SECRET not in found.out + listed.out + repr(Keyring()["theirs"])
    with pytest.raises(CountermarkError, match="only detects"):
        mark("theirs", text)
    with pytest.raises(CountermarkError, match="only detects"):
        generate("theirs", "yes")


@pytest.mark.parametrize("written", ["[1, 20, 300]", "1,20,300", "1\r\n20\r\n300", "(1, 20, 300,)"])
def test_a_list_of_keys_may_be_written_in_any_usual_way(written):
    key = foreign.profile("transformers-synthid", written)
    assert key.scheme.numbers(key.keys) == (1, 20, 300)


@pytest.mark.parametrize(
    "secret",
    [None, b"\n", b"-1", b"%d" % 2**64, b"1 2", b"4.2", b"\xff" * 32, b"9" * 10**6, b"key=%b"],
    ids=lambda secret: repr(secret)[:20],
)
def test_what_is_no_key_is_refused_and_not_repeated(keygen, keyring, secret):
    result = keygen("vllm-gumbel", secret and secret.replace(b"%b", SECRET.encode()))
    assert result.status == 2 and "one decimal number" in result.err
    assert SECRET not in result.err and not len(keyring)


def test_settings_that_cannot_be_read_are_refused(keygen):
    assert "only the CPU's" in keygen("transformers-kgw", b"1", "device=cuda").err
    assert "power of two" in keygen("transformers-synthid", b"1", "sampling_table_size=1000").err


def test_the_vocabulary_is_the_models_unless_set(keygen, keyring):
    keygen("transformers-kgw", b"1")
    keygen("transformers-kgw", b"1", "vocab_size=512", name="padded")
    assert {key.name: key.scheme.vocab_size for key in keyring} == {
        "theirs": foreign.VOCABULARY,
        "padded": 512,
    }


def test_one_number_serves_several_marks_but_each_only_once(keygen):
    assert keygen("vllm-gumbel", b"42").status == 0
    assert keygen("vllm-gumbel", b"42", "algorithm=dual_key_gumbel", name="dual").status == 0
    assert keygen("transformers-kgw", b"42", name="green").status == 0
    assert "same secret" in keygen("vllm-gumbel", b"042", name="again").err


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_p_values_hold_over_random_keys(name, settings):
    # Few words, so that contexts and pairs recur as they do in real text.
    tokens = np.random.default_rng(0).zipf(1.3, 300) % foreign.VOCABULARY
    rng, p_values = random.Random(0), []
    for _ in range(600):
        numbers = [rng.getrandbits(40) for _ in range(4 if "synthid" in name else 1)]
        key = foreign.profile(name, numbers, **settings)
        p_values.append(np.exp(key.scheme.test_whole(key.keys, tokens).log_p))
    for alpha in (0.2, 0.02):
        flagged = int((np.array(p_values) <= alpha).sum())
        assert stats.binomtest(flagged, len(p_values), alpha, "greater").pvalue > 1e-3
    assert np.median(p_values) < 0.65


@pytest.mark.parametrize("name", foreign.NAMES)
def test_a_span_is_placed_within_a_long_text(name):
    made = samples.of(name)
    key = made.profile(name)
    (before, after), passage = toy.texts(None, 2500, rows=2), made.marked(key)
    [span] = detect(before + passage + after, key).spans
    start, end = len(before), len(before + passage)
    overlap = min(span.end, end) - max(span.start, start)
    assert overlap / (max(span.end, end) - min(span.start, start)) > 0.8
