import io
import json
from concurrent.futures import ThreadPoolExecutor

import docx
import pypdfium2
import pytest
import toy
from prometheus_client.parser import text_string_to_metric_families

from countermark import Detector, detect, mark_document
from countermark.files import ocr
from countermark.service.receipts import verify

SENTINEL = "sentinel-text-that-must-go-nowhere"
JSON = {"Content-Type": "application/json"}


def test_trusted_callers_get_what_the_library_says(service):
    texts = [service.marked, service.plain, "Hi", "", "half an emoji \ud83d"]
    body = json.dumps({"texts": texts})
    reply = service.ask("/v1/detect/batch", service.trusted, content=body, headers=JSON)
    expected = [detect(text, service.keyring).to_dict() for text in texts]
    assert [row["verdict"] for row in expected[:3]] == ["marked", "not_found", "too_short"]
    for row, wanted in zip(reply.json()["results"], expected, strict=True):
        assert {name: row[name] for name in wanted} == wanted


def test_ordinary_callers_get_the_verdict_and_nothing_else(service):
    for text, verdict in ((service.marked, "marked"), (service.plain, "not_found")):
        one = service.ask("/v1/detect", service.ordinary, json={"text": text, "shades": True})
        many = service.ask("/v1/detect/batch", service.ordinary, json={"texts": [text]})
        file = service.ask("/v1/detect/document?format=txt&show=1", service.ordinary, content=text)
        assert one.json() == file.json() == many.json()["results"][0] == {"verdict": verdict}


def test_an_ordinary_receipt_is_the_same_whichever_mark_was_found_and_how_surely(service):
    request = {"key": "homoglyph-2", "text": service.plain, "payload": "beef"}
    other = service.ask("/v1/mark", service.trusted, json=request).json()["text"]
    body = {"texts": [service.marked, other], "receipt": True}
    answers = service.ask("/v1/detect/batch", service.ordinary, json=body).json()["results"]
    first, second = (answer["receipt"] for answer in answers)
    differing = {name for name in first if first[name] != second[name]}
    assert differing - {"time"} == {"content_sha256", "signature"}
    assert (first["verdict"], first["mark"]) == ("marked", None)
    assert first["detector"] != Detector(service.keyring).identity


def test_a_trusted_receipt_names_the_mark_and_holds_no_score(service):
    body = {"text": service.marked, "receipt": True}
    receipt = service.ask("/v1/detect", service.trusted, json=body).json()["receipt"]
    public_key = service.ask("/v1/public-key").content
    checked = verify(json.dumps(receipt), public_key, service.marked.encode())
    assert (checked.mark.key, checked.mark.payload) == ("gumbel-1", "2a")
    assert checked.technique == ["gumbel", "homoglyph"]
    assert not any(isinstance(it, float) for it in [*receipt.values(), *receipt["mark"].values()])


def test_only_trusted_callers_mark(service):
    body = {"key": "homoglyph-2", "text": service.plain, "payload": "c0de"}
    marked = service.ask("/v1/mark", service.trusted, json=body).json()["text"]
    assert detect(marked, service.keyring).payload == "c0de"
    for token, status in ((None, 401), (service.ordinary, 403), (service.token("monitor"), 403)):
        assert service.ask("/v1/mark", token, json=body).status_code == status
    # The router's pattern would match the first of these.
    for path in ("/v1/mark%0A", "/v1/mark/"):
        assert service.ask(path, service.ordinary, json=body).status_code == 404


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"text": "short"}, "bits needed"),
        ({"text": "half an emoji \ud83d"}, "unicode"),
        ({"key": "absent"}, "no key named"),
        ({"key": "../x"}, "key: "),
        ({"key": "gumbel-1"}, "use generate"),
        ({"payload": "xyz"}, "hex digits"),
    ],
)
def test_what_cannot_be_marked_is_refused_with_the_cause(service, change, cause):
    body = json.dumps({"key": "homoglyph-2", "text": service.plain} | change)
    reply = service.ask("/v1/mark", service.trusted, content=body, headers=JSON)
    assert reply.status_code == 422 and cause in reply.json()["detail"]


def test_a_word_file_is_read_and_its_receipt_is_for_its_bytes(service):
    document, file = docx.Document(), io.BytesIO()
    document.add_paragraph(service.marked)
    document.save(file)
    path = "/v1/detect/document?format=DOCX&receipt=true&show=true"
    answer = service.ask(path, service.trusted, content=file.getvalue()).json()
    assert (answer["payload"], answer["text"]) == ("2a", service.marked.strip())
    verify(json.dumps(answer["receipt"]), service.ask("/v1/public-key").content, file.getvalue())


def test_callers_at_the_same_time_each_get_their_own_answer(service):
    texts = [(service.marked, service.plain)[n % 2][: 900 + n] for n in range(24)]
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(
            lambda text: service.ask("/v1/detect", service.trusted, json={"text": text}), texts
        )
        got = [(row["characters"], row["key"]) for row in (reply.json() for reply in replies)]
    assert got == [(900 + n, ("gumbel-1", None)[n % 2]) for n in range(24)]


def test_submitted_text_and_tokens_reach_no_reply_log_metric_or_file(service):
    token, shown = service.token("trusted"), ""
    for path, body in (
        ("/v1/detect", json.dumps({"text": [SENTINEL]})),
        ("/v1/detect", json.dumps({"text": "a", SENTINEL: 1})),
        ("/v1/detect", json.dumps(SENTINEL)),
        ("/v1/detect", '{"text": "' + SENTINEL),
        ("/v1/detect", b'{"text": "\xff' + SENTINEL.encode() + b'"}'),
        ("/v1/detect", "[" * 100_000 + SENTINEL),
        ("/v1/detect/batch", json.dumps({"texts": [SENTINEL] * 257})),
        ("/v1/detect/document?format=pdf", SENTINEL),
        ("/v1/detect/document?format=jsonl", SENTINEL),
        ("/v1/detect/document?format=txt", SENTINEL.encode("utf-16-le")),
        (f"/v1/detect/document?format={SENTINEL}", SENTINEL),
        ("/v1/mark", json.dumps({"key": "homoglyph-2", "text": SENTINEL, "payload": SENTINEL})),
        (f"/{SENTINEL}", SENTINEL),
    ):
        reply = service.ask(path, token, content=body, headers=JSON)
        assert 400 <= reply.status_code < 500 and reply.json()["detail"]
        shown += reply.text
    shown += service.ask("/v1/detect", token, json={"text": SENTINEL, "receipt": True}).text
    shown += service.ask("/metrics", token).text
    files = (path for path in service.log.parent.rglob("*") if path.is_file())
    shown += "".join(path.read_text() for path in files)
    assert SENTINEL not in shown and token.rpartition(".")[2] not in shown


def test_metrics_count_verdicts_for_monitors_alone(service):
    token, monitor = service.token("ordinary"), service.token("monitor")
    service.ask("/v1/detect/batch", token, json={"texts": [service.marked, "Hi", "Ho"]})
    counts = {
        sample.labels["verdict"]: sample.value
        for family in text_string_to_metric_families(service.ask("/metrics", monitor).text)
        for sample in family.samples
        if sample.name.endswith("verdicts_total") and token.startswith(sample.labels["caller"])
    }
    assert counts == {"marked": 1, "too_short": 2}
    assert [service.ask("/metrics", it).status_code for it in (None, token)] == [401, 403]
    assert service.ask("/v1/detect", monitor, json={"text": "Hi"}).status_code == 403


def test_keys_are_added_retired_and_removed_without_a_restart(service):
    key = toy.profile("homoglyph", 3)
    to_mark = {"key": key.name, "text": service.plain}

    def examine(text):
        body = {"text": text, "receipt": True}
        answer = service.ask("/v1/detect", service.trusted, json=body).json()
        return answer["key"], answer["receipt"]["detector"]

    _, before = examine("")
    service.keyring.add(key)
    marked = service.ask("/v1/mark", service.trusted, json=to_mark).json()["text"]
    found, after = examine(marked)
    assert found == key.name and after != before
    service.keyring.retire(key.name)
    assert "retired" in service.ask("/v1/mark", service.trusted, json=to_mark).json()["detail"]
    assert examine(marked) == (key.name, after)
    for path in service.keyring.folder.glob(f"{key.name}.*"):
        path.unlink()
    assert examine(marked) == (None, before)


def test_a_half_copied_key_is_reported_and_stops_nothing(service):
    path = service.keyring.folder / "half.json"
    path.write_text('{"format": 1, "sche')
    for health in ("stale_keys", "ok"):
        reply = service.ask("/v1/detect", service.trusted, json={"text": service.marked})
        assert reply.json()["key"] == "gumbel-1"
        assert service.ask("/health").json() == {"status": health}
        path.unlink(missing_ok=True)
    assert "'half' is damaged" in service.log.read_text()


def test_a_scan_is_read_by_page_keys_and_the_answer_says_if_by_them_alone(service):
    key, scan, blank = toy.profile("line-shift"), io.BytesIO(), io.BytesIO()
    with pypdfium2.PdfDocument(mark_document(key, "a.txt", toy.text(None, 1500).encode())) as pdf:
        page = pdf[0].render(2, grayscale=True).to_pil()
        page.save(scan, "JPEG", quality=25)
        page.crop((0, 0, 40, 40)).save(blank, "JPEG")
    path = "/v1/detect/document?format=jpg&receipt=1"
    assert "OCR" in service.ask(path, service.ordinary, content=blank.getvalue()).json()["detail"]
    service.keyring.add(key)
    answer = service.ask(path, service.ordinary, content=scan.getvalue()).json()
    (service.keyring.folder / f"{key.name}.json").unlink()
    assert answer["verdict"] == "marked"
    if ocr.is_installed():
        assert not answer.get("layout_only") and "gumbel" in answer["receipt"]["technique"]
    else:
        assert answer["receipt"]["technique"] == ["line-shift"]
        assert answer["layout_only"] and "OCR" in answer["unread"][0]


def test_a_new_recipient_is_named_at_once_and_only_to_trusted_callers(service):
    body = {"key": "homoglyph-2", "text": service.plain, "recipient": "Ann Lee"}
    asked = {"text": service.ask("/v1/mark", service.trusted, json=body).json()["text"]}
    answer = service.ask("/v1/detect", service.trusted, json=asked | {"receipt": True}).json()
    assert answer["recipient"] == answer["spans"][0]["recipient"] == "Ann Lee"
    assert "Ann" not in str(answer["receipt"])
    assert service.ask("/v1/detect", service.ordinary, json=asked).json() == {"verdict": "marked"}
