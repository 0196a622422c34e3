"""The log's folder: its bound, the order in which files go, and the files that are not its own."""

import errno
import os
import shutil
import subprocess
import sys

import pytest

from slatewise.decisions.reading import DecisionFolder
from slatewise.service.decision_log.files import RotatingFiles
from tests.decisions.logs import RELEASED, logged, logged_slates, write_whole
from tests.support.programs import ROOT, require

ROOM = 2**20


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def names(count, start=0):
    return list(map(str, range(start, count)))


def test_whole_requests_go_before_any_slate(tmp_path):
    files = RotatingFiles(tmp_path, ROOM)
    for name in names(1000):
        write_whole(files, [name], 10_000)
        assert size_of(tmp_path) <= ROOM
    assert sorted(each["request_id"] for each in logged_slates(tmp_path)) == sorted(names(1000))
    whole = sorted(int(each.request_id) for each in logged(tmp_path))
    assert whole == list(range(whole[0], 1000))
    assert 50 < len(whole) < 100


def test_a_folder_full_of_slates_keeps_the_newest_and_some_requests_to_replay(tmp_path):
    files = RotatingFiles(tmp_path, ROOM)
    for name in names(6000):
        write_whole(files, [name], 2000)
    assert 0.9 * ROOM < size_of(tmp_path) <= ROOM
    kept = sorted(int(each["request_id"]) for each in logged_slates(tmp_path))
    assert 0 < kept[0] < 3500
    assert kept == list(range(kept[0], 6000))
    assert set(names(6000, 5995)) <= {each.request_id for each in logged(tmp_path)}


def test_replicas_share_the_bound_and_notice_when_their_file_is_deleted(tmp_path):
    busy, idle = RotatingFiles(tmp_path, ROOM), RotatingFiles(tmp_path, ROOM)
    write_whole(idle, ["early"])
    for name in names(300):
        write_whole(busy, [name], 10_000)
        assert size_of(tmp_path) <= ROOM
    write_whole(idle, ["late"])
    whole = {each.request_id for each in logged(tmp_path)}
    assert {"late", *names(300, 240)} <= whole
    assert not {"early", "0"} & whole


def test_only_files_that_a_server_wrote_are_deleted(tmp_path):
    (older,) = RELEASED.glob("*.arrows")
    shutil.copy(older, tmp_path)
    stem = "decisions-20200101T000000Z-0123456789ab"
    others = {stem + suffix: bytes(ROOM) for suffix in (".arrows", ".requests", ".jsonl.gz", ".txt")}
    others |= {"notes.arrows": b"mine", f"{older.stem}-backup.arrows": older.read_bytes()}
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / f"{stem[:-1]}c.arrows").symlink_to(older)
    (tmp_path / f"{stem[:-1]}d.requests").mkdir()
    kept = {path.name for path in tmp_path.iterdir()} - {older.name}
    files = RotatingFiles(tmp_path, ROOM)
    for name in names(300):
        write_whole(files, [name], 10_000)
    assert kept <= {path.name for path in tmp_path.iterdir()}
    assert all((tmp_path / name).read_bytes() == content for name, content in others.items())
    assert not (tmp_path / older.name).exists()


def test_a_disk_smaller_than_the_bound_is_freed_and_logging_goes_on(tmp_path):
    """The disk is a real file system of 1 MiB, which something else half fills along the way."""
    code = """
import shutil, sys
from pathlib import Path
from slatewise.service.decision_log.files import RotatingFiles
from tests.decisions.logs import write_whole
disk, copy = map(Path, sys.argv[1:])
files = RotatingFiles(disk / "log", 2**40)
for number in range(600):
    write_whole(files, [str(number)], 10_000)
    if number == 20:
        (disk / "other").write_bytes(bytes(2**19))
shutil.copytree(disk / "log", copy)
"""
    (disk := tmp_path / "disk").mkdir()
    sandbox = [require("bwrap"), "--dev-bind", "/", "/", "--size", str(ROOM), "--tmpfs", disk]
    subprocess.run([*sandbox, sys.executable, "-c", code, disk, tmp_path / "log"], cwd=ROOT, check=True)
    assert sorted(each["request_id"] for each in logged_slates(tmp_path / "log")) == sorted(names(600))
    folder = DecisionFolder(tmp_path / "log")
    assert "599" in {each.request_id for each in folder.decisions()}
    assert not folder.warnings


@pytest.mark.parametrize("most_bytes", [0, 1000])
def test_a_disk_that_deleting_does_not_free_costs_little_of_the_log(tmp_path, monkeypatch, most_bytes):
    """Small writes may still succeed, in what is left of a file's last block."""
    files = RotatingFiles(tmp_path, 16 * ROOM)
    for name in names(800):
        write_whole(files, [name], 10_000)
    before = size_of(tmp_path)

    def refuse(descriptor, data, write=os.write):
        if len(data) > most_bytes:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        return write(descriptor, data)

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", refuse)
        for name in names(100):
            with pytest.raises(OSError, match="quota"):
                write_whole(files, [name], 10_000)
    assert size_of(tmp_path) > 0.85 * before
    write_whole(files, ["after"])
    assert {each["request_id"] for each in logged_slates(tmp_path)} == {*names(800), "after"}


def test_a_record_too_large_for_the_folder_deletes_nothing(tmp_path):
    files = RotatingFiles(tmp_path, ROOM)
    write_whole(files, ["small"])
    with pytest.raises(OSError, match="over half of --decision-log-bytes"):
        write_whole(files, ["huge"], ROOM)
    assert [each.request_id for each in logged(tmp_path)] == ["small"]


def test_a_folder_that_is_removed_comes_back(tmp_path):
    files = RotatingFiles(tmp_path / "log", ROOM)
    write_whole(files, ["before"])
    shutil.rmtree(tmp_path / "log")
    write_whole(files, ["after"])
    assert [each.request_id for each in logged(tmp_path / "log")] == ["after"]
