import json

import numpy as np
import pytest
import toy
from scipy import stats

from countermark import CountermarkError, Detector, scan
from countermark.detection import workers
from countermark.stats.discoveries import discovery_threshold


@pytest.fixture
def corpus(keyring, tmp_path, monkeypatch):
    """A folder of 62 documents, of which line 31 is broken and every tenth other line is marked."""
    monkeypatch.setattr(workers, "BATCH_RECORDS", 5)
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
    assert json.loads(result.out) == {"documents": 61, "marked": 7, "discoveries": 7, "errors": 1}
    rows = toy.json_lines((tmp_path / "out.jsonl").read_text())
    assert [row["id"] for row in rows if row.pop("discovery")] == [
        *map(str, range(0, 60, 10)),
        None,
    ]
    broken = rows.pop(30)
    assert (broken["position"], broken["verdict"]) == (31, None) and "line 31" in broken["error"]
    assert rows == toy.json_lines(cli("detect", corpus, "--json").out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus", "keyring", "out.jsonl"]


def test_workers_give_the_same_output(corpus, tmp_path):
    for count in (1, 2):
        scan([corpus], tmp_path / str(count), workers=count)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def interrupted(corpus, output):
    def stop(done):
        if done >= 35:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scan([corpus], output, workers=1, on_progress=stop)
    assert not output.exists()


def test_a_scan_cut_off_in_mid_row_resumes_to_the_same_output(corpus, tmp_path):
    scan([corpus], tmp_path / "whole", workers=1)
    interrupted(corpus, tmp_path / "cut")
    draft, progress = tmp_path / ".cut.part", []
    draft.write_bytes(draft.read_bytes()[:-20])
    scan([corpus], tmp_path / "cut", workers=1, on_progress=progress.append)
    assert progress[0] == 39
    assert (tmp_path / "cut").read_bytes() == (tmp_path / "whole").read_bytes()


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
