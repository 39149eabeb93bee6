"""Files and folders appear whole and overwrite nothing, with hard links or without."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import toy

from countermark import CountermarkError
from countermark.files.atomic import check_new, new_folder, write_atomically


def refusing(code):
    def refuse(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return refuse


@pytest.fixture(params=[errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL])
def no_hard_links(request, monkeypatch):
    monkeypatch.setattr(os, "link", refusing(request.param))


def test_one_of_many_writers_wins_and_its_file_is_whole(no_hard_links, tmp_path):
    def write(number):
        try:
            write_atomically(tmp_path / "key", [bytes([number])] * 1000)
        except FileExistsError:
            return 0
        return number

    with ThreadPoolExecutor(8) as threads:
        [winner] = filter(None, threads.map(write, range(1, 9)))
    [path] = tmp_path.iterdir()
    assert path.read_bytes() == bytes([winner]) * 1000 and path.stat().st_mode & 0o77 == 0


def test_a_dangling_link_is_not_written_through(no_hard_links, tmp_path):
    (tmp_path / "key").symlink_to("elsewhere")
    with pytest.raises(FileExistsError):
        write_atomically(tmp_path / "key", [b"secret"])
    assert [path.name for path in tmp_path.iterdir()] == ["key"]


def test_a_failed_write_leaves_nothing(no_hard_links, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "replace", refusing(errno.EIO))
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        write_atomically(tmp_path / "key", [b"secret"])
    assert not any(tmp_path.iterdir())


def test_the_commands_that_write_need_no_hard_links(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", refusing(errno.EPERM))
    monkeypatch.chdir(tmp_path)
    Path("cover.txt").write_text(toy.text(None), "utf-8")
    for command in (
        "keygen memo --scheme homoglyph",
        "mark memo cover.txt -o marked.txt",
        "scan marked.txt -o rows.jsonl --workers 1",
        "serve tokens add me",
    ):
        assert cli(*command.split()).status == 0
        assert cli(*command.split()).status == 2
    assert '"key": "memo"' in Path("rows.jsonl").read_text()
    assert not list(tmp_path.rglob(".*"))


def test_an_empty_folder_is_filled_where_rename_replaces_nothing(tmp_path, monkeypatch):
    rename = Path.rename

    def as_on_windows(path, target):
        return refusing(errno.EEXIST)() if target.exists() else rename(path, target)

    monkeypatch.setattr(Path, "rename", as_on_windows)
    (folder := tmp_path / "model").mkdir()
    with new_folder(folder) as temporary:
        (temporary / "weights").touch()
    assert sorted(tmp_path.rglob("*")) == [folder, folder / "weights"]


def test_nothing_is_lost_if_the_folder_is_taken_during_the_work(tmp_path):
    folder = tmp_path / "model"
    with pytest.raises(CountermarkError) as refusal, new_folder(folder) as temporary:
        (temporary / "ours").touch()
        folder.mkdir()
        (folder / "theirs").touch()
    kept = Path(str(refusal.value).partition("The result is in ")[2])
    assert sorted(tmp_path.glob("*/*")) == [folder / "theirs", kept / "ours"]


def test_a_mount_point_is_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(os.path, "ismount", lambda path: path == tmp_path)
    with pytest.raises(CountermarkError, match="inside it"):
        check_new(tmp_path)
