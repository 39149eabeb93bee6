import json
import multiprocessing
import os
import signal

import numpy as np
import pytest
import toy
from scipy import stats

from countermark import CountermarkError, Detector, scan
from countermark.detection import records
from countermark.files.records import items
from countermark.scanning import pool
from countermark.stats.corrections import discovery_threshold


@pytest.fixture
def corpus(keyring, tmp_path, monkeypatch):
    """A folder of 62 documents, of which line 31 is broken and every tenth other line is marked."""
    monkeypatch.setattr(records, "BATCH_RECORDS", 5)
    key, folder = keyring.add(toy.profile()), tmp_path / "corpus"
    plain, marked = toy.texts(None, 80, rows=60), toy.texts(key, 80, rows=60)
    lines = [json.dumps({"id": n, "text": (plain if n % 10 else marked)[n]}) for n in range(60)]
    (folder / "more").mkdir(parents=True)
    (folder / "a.jsonl").write_text("\n".join([*lines[:30], "{broken", *lines[30:]]))
    (folder / "more/b.txt").write_text(marked[1], "utf-8")
    (folder / ".hidden").write_text("left out")
    return folder


def test_scan_writes_the_rows_of_detect_and_reports_bad_records(cli, corpus, tmp_path):
    result = cli("scan", corpus, "-o", tmp_path / "out.jsonl", "--workers", 1, "--json")
    assert result.status == 0
    assert json.loads(result.out) == {
        "by_length": [{"characters": "250-499", "documents": 61, "marked": 7}],
        "documents": 61,
        "marked": 7,
        "discoveries": 7,
        "errors": 1,
        "partly_read": 0,
    }
    rows = toy.json_lines((tmp_path / "out.jsonl").read_text())
    assert [row["id"] for row in rows if row.pop("discovery")] == [
        *map(str, range(0, 60, 10)),
        None,
    ]
    broken = rows.pop(30)
    assert (broken["position"], broken["verdict"]) == (31, None) and "line 31" in broken["error"]
    assert rows == toy.json_lines(cli("detect", corpus, "--json").out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus", "keyring", "out.jsonl"]


def test_workers_give_the_same_output_even_if_one_dies(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "SECONDS_BEFORE_WORKERS", 0)
    scan([corpus], tmp_path / "alone", workers=1)

    def kill_a_worker(done):
        for worker in multiprocessing.active_children()[:1]:
            worker.kill()
            worker.join()

    def interrupt_the_workers(done):
        for worker in multiprocessing.active_children():
            os.kill(worker.pid, signal.SIGINT)

    with pytest.raises(CountermarkError, match="a worker died"):
        scan([corpus], tmp_path / "shared", workers=2, on_progress=kill_a_worker)
    scan([corpus], tmp_path / "shared", workers=2, on_progress=interrupt_the_workers)
    assert (tmp_path / "alone").read_bytes() == (tmp_path / "shared").read_bytes()


def interrupted(corpus, output, after=35):
    def stop(done):
        if done >= after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scan([corpus], output, workers=1, on_progress=stop)
    assert not output.exists()


@pytest.mark.parametrize("rest", [b"", b"\0" * 99 + b'"spans": []}\n'])
def test_a_scan_cut_off_in_mid_row_resumes_to_the_same_output(corpus, tmp_path, rest):
    scan([corpus], tmp_path / "whole", workers=1)
    interrupted(corpus, tmp_path / "cut")
    draft, progress = tmp_path / ".cut.part", []
    draft.write_bytes(draft.read_bytes()[:-20] + rest)
    scan([corpus], tmp_path / "cut", workers=1, on_progress=progress.append)
    assert progress[0] == 39
    assert (tmp_path / "cut").read_bytes() == (tmp_path / "whole").read_bytes()


def test_resuming_does_not_read_finished_files_again(corpus, tmp_path, monkeypatch):
    scan([corpus], tmp_path / "whole", workers=1)
    interrupted(corpus, tmp_path / "cut", after=62)
    opened = []
    monkeypatch.setattr(pool, "items", lambda *it: opened.append(it[0].name) or items(*it))
    scan([corpus], tmp_path / "cut", workers=1)
    assert opened == ["b.txt"]
    assert (tmp_path / "cut").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_broken_link_is_one_error_and_a_file_named_twice_counts_once(corpus, tmp_path):
    (corpus / "gone.txt").symlink_to("nowhere")
    summary = scan([corpus, corpus / "a.jsonl"], tmp_path / "out", workers=1)
    assert (summary.documents, summary.errors) == (61, 2)


def test_a_text_that_the_detector_refuses_is_one_error(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("countermark.text.document.MAX_CHARACTERS", 1000)
    (corpus / "long.txt").write_text("yes " * 300)
    summary = scan(corpus, tmp_path / "out", workers=1)
    assert (summary.documents, summary.marked, summary.errors) == (61, 7, 2)
    assert "long.txt: the text is over the limit" in (tmp_path / "out").read_text()


def test_a_fault_of_the_keys_ends_the_scan_at_once(corpus, keyring, tmp_path):
    [definition] = (keyring.folder / "tokenizers").iterdir()
    definition.write_text("{}")
    with pytest.raises(CountermarkError, match="not the tokenizer"):
        scan(corpus, tmp_path / "out", on_progress=pytest.fail)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus", "keyring"]


def test_the_wrong_field_leaves_nothing_in_the_way(cli, corpus, tmp_path):
    result = cli("scan", corpus / "a.jsonl", "-o", tmp_path / "out", "--field", "body")
    assert result.status == 2 and "line 1: no field 'body' among" in result.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus", "keyring"]


def test_rows_of_another_job_are_never_reused(corpus, tmp_path):
    interrupted(corpus, tmp_path / "out")
    with pytest.raises(CountermarkError, match="start anew"):
        scan([corpus], tmp_path / "out", Detector(alpha=0.01))
    (corpus / "more/b.txt").write_text("changed")
    with pytest.raises(CountermarkError, match="start anew"):
        scan([corpus], tmp_path / "out")


def test_two_scans_cannot_share_an_output(corpus, tmp_path):
    with pytest.raises(CountermarkError, match="another scan"):
        scan(corpus, tmp_path / "out", on_progress=lambda _: scan(corpus, tmp_path / "out"))


def test_chance_hits_in_a_large_corpus_are_no_discoveries(keyring, tmp_path):
    lines = (json.dumps({"text": text}) for text in toy.texts(None, 30, rows=800, spread=1))
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    summary = scan(tmp_path / "in.jsonl", tmp_path / "out", Detector(toy.profile(), alpha=0.02))
    assert summary.marked > 5 and summary.discoveries == 0


def test_the_discovery_rule_is_benjamini_and_yekutielis_or_a_little_stricter():
    rng = np.random.default_rng(0)
    p_values = np.concatenate([rng.random(5000), 10 ** rng.uniform(-9, -2, 200)])
    threshold = discovery_threshold(np.log10(p_values[p_values < 0.01]), len(p_values), 0.05)
    exact = (stats.false_discovery_control(p_values, method="by") <= 0.05).sum()
    assert exact - 5 <= (np.log10(p_values) <= threshold).sum() <= exact


def test_the_summary_gives_the_share_marked_by_length(tmp_path):
    key = toy.profile()
    texts = [toy.text(key, 3), toy.text(key, 150), toy.text(None, 150), toy.text(key, 250)]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps({"text": it}) + "\n" for it in texts))
    summary = scan(tmp_path / "log.jsonl", tmp_path / "out", Detector(key), workers=1)
    counts = [(it.characters, it.documents, it.marked) for it in summary.by_length]
    assert counts == [("0-249", 1, 0), ("500-999", 2, 1), ("1000-1999", 1, 1)]
