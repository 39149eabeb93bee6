"""How far the sentences that a wording mark changed are from their originals."""

from functools import cache
from random import Random
from statistics import fmean

from benchmarks.common.keys import DISTILGPT2
from benchmarks.existing_text.wording_trials import longest_trials
from countermark.nlp.encoder import embed
from countermark.text.frozen.sentences import sentences

ENTAILMENT_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"
# How many changed sentences go to the encoder, and to the two larger models.
EMBEDDED, JUDGED = 300, 60


def changed_sentences(name, rows):
    """The (before, after) pairs that differ, shuffled, and their share of all sentences."""
    pairs = [
        pair
        for trial in longest_trials(rows)
        if trial["marked"]
        for pair in zip(sentences(trial["text"]), sentences(trial["marked"]), strict=True)
    ]
    changed = [(before, after) for before, after in pairs if before != after]
    Random(name).shuffle(changed)
    return changed, len(changed) / max(len(pairs), 1)


@cache
def _loaded(name):
    import transformers

    kind = "SequenceClassification" if name == ENTAILMENT_MODEL else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name)
    return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(name)


def _entails(premise, claim):
    model, tokenizer = _loaded(ENTAILMENT_MODEL)
    logits = model(**tokenizer(premise, claim, truncation=True, return_tensors="pt")).logits
    return model.config.id2label[int(logits.argmax())] == "entailment"


def _nll(texts):
    """In nats a token."""
    model, tokenizer = _loaded(DISTILGPT2)
    ids = [tokenizer(tokenizer.bos_token + it, return_tensors="pt").input_ids for it in texts]
    total = sum(float(model(it, labels=it).loss) * (it.shape[1] - 1) for it in ids)
    return total / sum(it.shape[1] - 1 for it in ids)


def quality(name, rows):
    """The cells for similarity, entailment and the change in NLL."""
    pairs, changed = changed_sentences(name, rows)
    if not pairs:
        return ["", "", ""]
    before, after = zip(*pairs[:EMBEDDED], strict=True)
    similarity = float((embed(before) * embed(after)).sum(axis=1).mean())
    entailed = fmean(_entails(*pair) and _entails(*pair[::-1]) for pair in pairs[:JUDGED])
    return [
        f"{1 - changed * (1 - similarity):.3f} ({similarity:.3f})",
        f"{entailed:.0%}",
        f"{_nll(after[:JUDGED]) - _nll(before[:JUDGED]):+.2f}",
    ]
