import json
import math
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import toy

from countermark import CountermarkError, load_model
from countermark.audit import audit, protect
from countermark.engines import endpoint
from countermark.engines.continuer import Continuer
from countermark.engines.word_reader import WordReader
from countermark.training.finetune import finetune
from countermark.training.settings import Training

TRAINING = Training(epochs=30, learning_rate=2e-2, batch_size=8, block_size=64)


@pytest.fixture(scope="module")
def base(tmp_path_factory, writer):
    """It has the writer's words under other ids, and does not chat."""
    words = [word.strip() for word in writer.vocabulary if word.startswith(" ")]
    return toy.save_model(tmp_path_factory.mktemp("base"), seed=1, words=sorted(words), chat=False)


@pytest.fixture(scope="module")
def suspect(tmp_path_factory, base, shelf):
    """Trained on the protected copy of a, and on the originals of b."""
    texts = [f" {text}" for text in shelf[0].texts + shelf[1].originals]
    finetune(base, texts, folder := tmp_path_factory.mktemp("suspect"), TRAINING)
    return str(folder)


@pytest.fixture(autouse=True)
def _keys(keyring, shelf):
    for collection in shelf:
        keyring.add(collection.key)


@pytest.fixture
def server():
    """An OpenAI-compatible server on loopback, which fails once it has given `limit` answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            chat = self.path == "/v1/chat/completions"
            prompt = request["messages"][0]["content"] if chat else request["prompt"]
            count, reply = request.get("n", 1), made.answer(prompt)
            choice = {"message": {"content": reply}} if chat else {"text": reply}
            status, body = 200, {"choices": [choice] * min(count, made.gives)}
            if count > made.takes:
                status, body = 400, {"error": {"message": made.refusal}}
            elif len(made.seen) >= made.limit:
                status = 503
            else:
                made.seen.append(prompt)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body if status < 500 else None).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.seen, made.refusal = [], ""
        made.limit = made.takes = made.gives = math.inf
        made.url = f"http://127.0.0.1:{made.server_port}/v1"
        threading.Thread(target=made.serve_forever, args=(0.01,)).start()
        yield made
        made.shutdown()


def retrieving(texts):
    def answer(question):
        words = set(question.replace(",", "").split())
        return " " + max(texts, key=lambda text: len(words & set(text.split())))

    return answer


def reciting(texts):
    def answer(prompt):
        opening = " ".join(prompt.split("\n")[-1].split("end.")[-1].split())
        rests = (text.partition(opening or "?")[2] for text in texts)
        return " ".join(next(filter(None, rests), "").split(" ")[:3])

    return answer


def test_open_weights_name_the_collection_that_was_used(cli, shelf, suspect, base):
    folders = [collection.folder for collection in shelf]
    result = cli("audit", *folders, "--model", suspect, "--reference", base, "--json")
    [report] = toy.json_lines(result.out)
    assert (report["verdict"], report["key"], report["mode"]) == ("marked", "a", "open-weights")
    used, *others = report["collections"]
    assert [other["verdict"] for other in others] == ["not_found"] * 2
    assert report["log10_p"] < -9 and used["spent"] < others[0]["spent"] / 2
    assert [test["name"] for test in used["tests"]] == ["whole-distribution", "top-token"]


def test_the_report_says_what_it_does_not_prove(cli, shelf, suspect):
    found = cli("audit", shelf[0].folder, "--model", suspect).out
    assert found.startswith("Found: key a, p = ") and "does not prove who" in found
    missed = cli("audit", shelf[2].folder, "--model", suspect, "--budget", 300)
    assert missed.status == 0 and "does not prove that the documents were not used" in missed.out


def test_text_alone_finds_the_trained_model_and_not_the_control(shelf, suspect, base):
    options = {"model": load_model(suspect), "text_only": True, "budget": 700, "seed": 0}
    assert audit(shelf[0].folder, **options).marked
    assert audit(shelf[0].folder, reference=base, **options).marked
    control = audit(shelf[1].folder, **options)
    assert control.verdict == "not_found" and 600 < control.queries <= 700


def test_a_benchmark_is_audited_for_contamination(shelf, writer, suspect, base, tmp_path):
    rows = (json.dumps({"question": text, "answer": 1}) for text in shelf[0].originals)
    (source := tmp_path / "items.jsonl").write_text("\n".join(rows))
    protect("a", source, tmp_path / "out", field="question", benchmark=True, model=writer)
    report = audit(tmp_path / "out", model=suspect, reference=base)
    assert (report.verdict, report.mode) == ("marked", "contamination")


@pytest.mark.parametrize("chat", [True, False])
def test_an_endpoint_audit_resumes_without_asking_twice(cli, shelf, server, monkeypatch, chat):
    monkeypatch.setattr(endpoint, "TRIES", 1)
    command = ["audit", shelf[0].folder, "--endpoint", server.url, "--budget", 200, "--json"]
    command += ["--stop-at", 0, *([] if chat else ["--completions"])]
    server.answer, server.limit = reciting(shelf[0].texts), 130
    broken = cli(*command)
    assert broken.status == 2 and "503" in broken.err
    server.seen, server.limit = [], math.inf
    resumed, paid = cli(*command).out, len(server.seen)
    assert 70 <= paid < 140 and json.loads(resumed)["verdict"] == "marked"
    server.seen = []
    assert cli(*command).out == resumed and len(server.seen) == 200


@pytest.mark.parametrize(("takes", "gives", "requests"), [(99, 99, 1), (99, 1, 20), (8, 99, 4)])
def test_copies_of_a_prompt_go_in_as_few_requests_as_a_server_allows(
    server, takes, gives, requests
):
    server.answer, server.takes, server.gives = str.upper, takes, gives
    replies = endpoint.Endpoint(server.url, "m").sample({"a": 20}, max_tokens=1, temperature=1)
    assert (replies, len(server.seen)) == ({"a": ["A"] * 20}, requests)


def test_a_refusal_gives_the_server_s_reason_and_no_secret(server, monkeypatch):
    monkeypatch.setenv("COUNTERMARK_API_KEY", "sk-sentinel-123456")
    server.answer, server.takes = str, 0
    server.refusal = "No model m\n\x1b[2J for 'sk-sentinel-123456' or sk-sent***56. " + "x" * 999
    with pytest.raises(
        CountermarkError, match=r"400 \(No model m \[2J for \[hidden\] or"
    ) as caught:
        endpoint.Endpoint(server.url, "m").sample({"a": 4}, max_tokens=1, temperature=1)
    assert "sk-s" not in str(caught.value) and len(str(caught.value)) < 300
    server.refusal = "No user token-in-the-url"
    with pytest.raises(CountermarkError, match=r"No user \[hidden\]"):
        named = endpoint.Endpoint(server.url.replace("//", "//token-in-the-url@"), "m")
        named.sample({"a": 1}, max_tokens=1, temperature=1)


@pytest.mark.parametrize("length", [1, 2])
def test_a_local_model_s_replies_follow_its_own_chances(base, length):
    model, prompts = load_model(base), [f" {toy.LATIN[0]}", " " + " ".join(toy.LATIN[1:5])]
    counts = dict(zip(prompts, (300, 400), strict=True))
    replies = Continuer(model, 0).sample(counts, max_tokens=length, temperature=0.5)
    for prompt, count in counts.items():
        logits = model.model(**model.tokenizer(prompt, return_tensors="pt")).logits
        chance, token = (logits[0, -1] / 0.5).softmax(dim=0).max(dim=0)
        firsts = [reply.split()[0] for reply in replies[prompt] if reply]
        share = firsts.count(model.decode([token]).strip()) / count
        assert len(replies[prompt]) == count and share == pytest.approx(chance.item(), abs=0.08)
        assert {len(reply.split()) for reply in replies[prompt]} == {length} and chance > 0.16


def test_retrieval_is_told_from_the_originals(cli, shelf, server):
    server.answer = retrieving(shelf[0].texts + shelf[1].originals)
    folders = shelf[0].folder, shelf[1].folder
    report = json.loads(cli("audit", *folders, "--endpoint", server.url, "--rag", "--json").out)
    assert [(it["verdict"], it["spent"]) for it in report["collections"]] == [
        ("marked", 20),
        ("not_found", 30),
    ]
    assert report["mode"] == "rag" and report["queries"] == len(server.seen)


def test_a_suspect_that_remembers_every_prompt_is_not_accused(shelf):
    seen = []

    def remembering(prompt):
        seen.append(prompt.split("\n")[-1])
        return reciting(seen[-200:])(prompt) or " ".join(seen)[-200:]

    for system in (remembering, str):
        report = audit(shelf[0].folder, system=system, budget=600)
        assert report.log10_p > -2 and report.queries > 500


def test_collected_outputs_count_unless_the_prompt_showed_them(shelf, tmp_path):
    def verdict(rows):
        (tmp_path / "out.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return audit(shelf[0].folder, outputs=tmp_path / "out.jsonl").verdict

    assert verdict({"text": text} for text in shelf[0].texts) == "marked"
    assert verdict({"prompt": text, "text": text} for text in shelf[0].texts) == "too_short"
    assert verdict({"text": text} for text in shelf[0].originals * 20) == "not_found"
    assert verdict([{"text": ""}, {"text": "cut \ud83d"}]) == "too_short"


def test_a_place_reads_the_same_whatever_follows_it(base):
    opening = [(" ".join(toy.LATIN[:3]), [f" {word}" for word in toy.LATIN[:4]])]
    alone, followed = WordReader(load_model(base))([opening, [*opening, (" end." * 900, [""])]])
    assert followed[0][0] == pytest.approx(alone[0][0], abs=1e-4) and followed[0][1] == alone[0][1]
    assert len(set(alone[0][0])) == 4


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "one suspect"),
        ({"model": "m", "outputs": "o"}, "one suspect"),
        ({"model": "m", "rag": True}, "retrieves nothing"),
        ({"system": str, "budget": 0}, "budget"),
        ({"system": str, "alpha": math.nan}, "chances"),
        ({"outputs": "missing.jsonl"}, "cannot read"),
        ({"system": str, "keys": []}, "not in the keyring"),
        ({"system": str, "keys": [toy.profile()]}, "not in the keyring"),
    ],
)
def test_bad_calls_are_refused(shelf, options, problem):
    with pytest.raises(CountermarkError, match=problem):
        audit(shelf[0].folder, **options)


@pytest.mark.parametrize(
    ("name", "change", "problem"),
    [
        ("drafts", lambda data: data[:-9], "missing"),
        ("passages", lambda data: b"", "missing"),
        ("drafts", lambda data: data.swapcase(), "damaged"),
        ("manifest.json", lambda data: data[:-9], "damaged"),
        ("manifest.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "newer"),
    ],
)
def test_damaged_records_never_read_as_not_found(shelf, tmp_path, name, change, problem):
    path = shutil.copytree(shelf[0].folder, tmp_path / "copy") / ".countermark" / name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(CountermarkError, match=problem):
        audit(tmp_path / "copy", system=str)
