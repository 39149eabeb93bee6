"""The speed of detection under token keys, from ids and from text, on one core."""

import statistics
from dataclasses import replace

import tokenizers

from benchmarks.common.benchmark import TOTALS, benchmark
from benchmarks.common.corpora import corpus, human_passages
from benchmarks.common.environments import call_in
from benchmarks.common.keys import key
from benchmarks.common.synthetic import synthetic_texts
from benchmarks.common.timing import median_seconds, seconds
from countermark import Detector
from countermark.text.normalize import views
from countermark.text.tokenizer import COMPILED, Tokenizer, use_one_thread

TEXTS = {
    "Bible": "bible",
    "Dictionary": "dictionary",
    "Manual, source": "manual",
    "Manual, with curly quotes": "manual, typeset",
    "Manual, hard-wrapped": "manual, hard-wrapped",
}
# Long enough for a tokenizer to set up its word cache, yet with only three words for it.
WARM_UP = "so it is " * 5000


def _documents(text, count):
    """[count, 300] token ids."""
    ids = key("gumbel").tokenizer.encode(text)
    return ids[: len(ids) // 300 * 300].reshape(-1, 300)[:count]


def _vllm_seconds(lists):
    from vllm.v1.watermarking import GumbelWatermarkDetector

    return median_seconds(GumbelWatermarkDetector(42).detect, lists)


def _ids_seconds(name, ids):
    """For a document: given alone, in a list of lists, and in an array."""
    detect, lists = Detector(key(name)).detect_ids, ids.tolist()
    batched = (median_seconds(detect, [batch] * 10) / len(ids) for batch in (lists, ids))
    return [median_seconds(detect, [[row] for row in lists]), *batched]


@benchmark(
    times="µs a document, and times as fast as vLLM | One list a call | 1,000 lists"
    " | An array of 1,000",
    totals=TOTALS,
    quick={"count": 5},
)
def ids_speed(count=1000):
    """`detect_ids` beside vLLM's detector. It installs vLLM's wheel under runs/."""
    human = _documents(corpus("manual")[:3_000_000], count)
    marked = _documents("".join(synthetic_texts(key("gumbel"), count, 300)), count)
    peer = call_in("peers", _vllm_seconds, human[:200].tolist())
    times = {name: _ids_seconds(name, human) for name in ("gumbel", "kgw", "nested")}
    pairs = zip(_ids_seconds("gumbel", marked), times["gumbel"], strict=True)
    longer = sorted(1e6 * (own - plain) for own, plain in pairs)
    return {
        "times": [
            [f"`{name}`", *(f"{1e6 * it:.3g}, {peer / it:.0f}" for it in own)]
            for name, own in times.items()
        ],
        "totals": [
            ["vLLM's detector", f"{1e6 * peer:,.0f} µs a document"],
            ["Marked text takes longer by", f"{longer[0]:.0f} to {longer[-1]:.0f} µs"],
        ],
    }


def _engine_alone(tokenizer, detector, documents):
    engine = tokenizer._engine
    encode = engine.encode_batch if COMPILED else engine.encode_batch_fast
    step = max(1, 65_536 // len(documents[0]))
    for first in range(0, len(documents), step):
        encode(documents[first : first + step], add_special_tokens=False)


def _in_batches(tokenizer, detector, documents):
    detector.detect_many(documents)


def _one_by_one(tokenizer, detector, documents):
    for document in documents:
        detector.detect(document)


def _megabytes_a_second(work, documents):
    """It starts with a new engine and an empty word cache."""
    tokenizer = Tokenizer.from_json(key("gumbel").tokenizer.read())
    detector = Detector(replace(key("gumbel"), tokenizer=tokenizer))
    detector.detect(WARM_UP)
    tokenizer.offsets(WARM_UP)
    size = len("".join(documents).encode()) / 1e6
    return size / seconds(work, tokenizer, detector, documents, cpu=True)


def _text_rows(characters):
    use_one_thread()
    rows = []
    for label, name in TEXTS.items():
        text = corpus(name)
        short, long = (
            [text[start : start + length] for start in range(0, characters, length)]
            for length in (1300, characters // 3)
        )
        # Loads every kernel that this text needs.
        Detector(key("gumbel")).detect_many(short)
        twice = statistics.fmean(len(views(document)) == 2 for document in short)
        jobs = [(_engine_alone, short), (_in_batches, short), (_one_by_one, short)]
        jobs += [(_engine_alone, long), (_one_by_one, long)]
        repeats = range(3 if COMPILED else 1)
        rates = (statistics.median(_megabytes_a_second(*job) for _ in repeats) for job in jobs)
        rows.append([tokenizers.__version__, label, f"{twice:.0%}", *(f"{it:.1f}" for it in rates)])
    return rows


@benchmark(
    rates="`tokenizers` | Text | Two views | Engine, short | `detect_many` | `detect`"
    " | Engine, long | `detect`, long",
    quick={"characters": 3900},
)
def text_speed(characters=1_950_000):
    """Detection from text beside the tokenizer alone. It installs tokenizers 1 beside the usual."""
    return {"rates": _text_rows(characters) + call_in("tokenizers-1", _text_rows, characters)}


@benchmark(times="Payload | 100 tokens | 300 | 3,000", quick={"texts": 2})
def payload_speed(texts=30):
    """What `detect` costs on unmarked text, for each payload length that a key may have."""
    tokenizer, rows = key("gumbel").tokenizer, []
    tokens = [tokenizer.encode(text).tolist() for text in human_passages(texts, 16_000)]
    for bits in (0, 8, 12, 16, 20, 32, 48, 64):
        detect = Detector(key("gumbel", payload_bits=bits)).detect
        inputs = ([tokenizer.decode(ids[:length]) for ids in tokens] for length in (100, 300, 3000))
        times = (f"{1000 * median_seconds(detect, it):.1f}" for it in inputs)
        rows.append([f"{bits} bits" if bits else "None", *times])
    return {"times": rows}
