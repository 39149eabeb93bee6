"""The scan on a real local Ray. `make test-ray` runs this, with loopback as the only network."""

import base64
import gzip
import json
import socket
import tempfile
from pathlib import Path

import pytest
import toy

from countermark import CountermarkError, Detector, scan
from countermark.scanning import cluster
from countermark.scanning import scan as scanning

SECRET = 0x5EC2E7


@pytest.fixture(scope="module")
def ray_folder():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use tools/loopback-only"
    # Ray's sockets need a shorter path than pytest's.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        # Ray then writes out each step's arguments, as it does on clusters that are monitored.
        patch.setenv("RAY_enable_export_api_write", "1")
        import ray

        ray.init(
            "local",
            num_cpus=2,
            include_dashboard=False,
            object_store_memory=2**28,
            _temp_dir=folder,
        )
        yield Path(folder)
        ray.shutdown()


@pytest.fixture
def key(keyring):
    keyring.add(toy.profile("homoglyph", SECRET))
    return keyring.add(toy.profile("gumbel", SECRET))


@pytest.fixture
def corpus(ray_folder, key, tmp_path, monkeypatch):
    """Named by a relative path, from a folder in which Ray did not start."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cluster, "SHARD_FILES", 2)
    monkeypatch.setattr(cluster, "BLOCK_BYTES", 100_000)
    plain, marked = toy.texts(None, 40, rows=50), toy.texts(key, 80, rows=3)
    texts = [plain[n % 50] if n % 100 else marked[n % 3] for n in range(2500)]
    lines = [json.dumps({"id": n, "text": text}) for n, text in enumerate(texts)]
    (folder := Path("corpus")).mkdir()
    (folder / "a.jsonl.gz").write_bytes(gzip.compress("\n".join([*lines, "{broken"]).encode()))
    (folder / "b.csv").write_text(f"text\n{plain[0].replace(chr(34), '')}\n", "utf-8")
    (folder / "c.html").write_text(f"<p>{marked[0]}", "utf-8")
    (folder / "d.pdf").write_text("damaged")
    (folder / "e.txt").write_text(marked[1], "utf-8")
    return folder


def test_ray_gives_the_same_bytes_and_logs_no_secret(cli, corpus, keyring, ray_folder):
    here = cli("scan", corpus, "-o", "here", "--workers", 1, "--json")
    there = cli("scan", corpus, "-o", "there", "--ray", "auto", "--json")
    summary = {"documents": 2503, "marked": 27, "discoveries": 27, "errors": 2}
    assert here.out == there.out and summary.items() <= json.loads(here.out).items()
    assert Path("here").read_bytes() == Path("there").read_bytes()

    files = [path for path in ray_folder.rglob("*") if path.is_file()]
    logged = b"".join(path.read_bytes() for path in files) + there.err.encode()
    # The search would find an argument that was logged, and the two steps did stay apart.
    assert str(Path.cwd()).encode() in b"".join(
        path.read_bytes() for path in files if "DATASET_METADATA" in path.name
    )
    assert b"Map(_detect)" in logged and b"FlatMap(_list)->Map" not in logged
    for secret in (part[:12] for profile in keyring for part in profile.keys):
        forms = [secret.hex(), repr(secret)[2:-1], base64.b64encode(secret).decode()]
        forms += [str(int.from_bytes(secret[:8], "little")), ", ".join(map(str, secret))]
        forms += [", ".join(f"{byte}.0" for byte in secret), '", "'.join(map(str, secret))]
        assert not any(form in logged for form in (secret, *map(str.encode, forms)))


def test_a_scan_cut_off_here_is_finished_on_ray(corpus):
    def stop(done):
        raise KeyboardInterrupt

    scan(corpus, "whole", workers=1)
    with pytest.raises(KeyboardInterrupt):
        scan(corpus, "cut", workers=1, on_progress=stop)
    progress = []
    scan(corpus, "cut", ray="auto", workers=1, on_progress=progress.append)
    assert progress[0] == 2000
    assert Path("cut").read_bytes() == Path("whole").read_bytes()


def test_a_file_that_the_cluster_lacks_is_an_error_and_not_a_row(corpus, key, monkeypatch):
    def after_listing(*arguments):
        (corpus / "e.txt").unlink()
        return cluster.detect_on_ray(*arguments)

    monkeypatch.setattr(scanning, "detect_on_ray", after_listing)
    with pytest.raises(CountermarkError, match=r"e\.txt is missing or differs on a machine"):
        scan(corpus / "e.txt", "out", Detector(key), ray="auto")
    assert not Path("out").exists()
