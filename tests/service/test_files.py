"""Files that hold several documents, or that are read only in part."""

import gzip
import json
from email.message import EmailMessage

import pytest

from countermark import CountermarkError
from countermark.service.receipts import verify


def check(service, token, data, query):
    return service.ask(f"/v1/detect/document?format={query}", token, content=data)


def test_a_table_gets_one_verdict_and_only_a_trusted_caller_its_rows(service):
    lines = (json.dumps({"body": it, "text": "Hi"}) for it in (service.plain, service.marked))
    data, query = gzip.compress("\n".join(lines).encode()), "jsonl.gz&field=body"
    answer = check(service, service.trusted, data, query).json()
    assert (answer["verdict"], answer["payload"]) == ("marked", "2a")
    rows = [(it["position"], it["verdict"]) for it in answer["documents"]]
    assert rows == [(1, "not_found"), (2, "marked")]
    assert check(service, service.ordinary, data, query).json() == {"verdict": "marked"}


def test_a_receipt_says_what_was_not_read(cli, service, tmp_path):
    (mail := EmailMessage()).set_content(service.plain)
    mail.add_attachment(bytes(range(256)), "audio", "mpeg", filename="talk.mp3")
    answer = check(service, service.ordinary, bytes(mail), "eml&receipt=true").json()
    receipt, pem = answer["receipt"], service.ask("/v1/public-key").content
    assert answer["verdict"] == "not_found" and "talk.mp3" in answer["unread"][0]
    assert receipt["format"] == 2 and verify(json.dumps(receipt), pem).unread == answer["unread"]

    (key := tmp_path / "key.pem").write_bytes(pem)
    shown = cli("verify", "-", "--public-key", key, stdin=json.dumps(receipt).encode()).out
    assert "not a verdict on the whole file" in shown and "talk.mp3" in shown
    with pytest.raises(CountermarkError, match="altered"):
        verify(json.dumps(receipt | {"unread": []}), pem)


def test_a_file_of_which_nothing_is_read_is_refused(service):
    assert check(service, service.trusted, bytes(range(256)), "txt").status_code == 422
