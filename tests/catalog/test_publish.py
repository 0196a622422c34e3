import contextlib
import gc
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from slatewise.catalog import CatalogConfig, open_catalog
from slatewise.catalog.file.build import build
from slatewise.catalog.file.format import Snapshot
from slatewise_client.model.errors import InvalidInput
from tests.catalog import plain_format as plain
from tests.catalog.tables import ListTable, assert_numbered, look_up, numbered, videos
from tests.support.programs import ROOT

PAUSING_BUILD = """
import sys
from slatewise.catalog import CatalogConfig, open_catalog
from slatewise.catalog.file.build import build
from tests.catalog.tables import numbered
build(numbered(3000), sys.argv[1], advance=lambda rows: (print(flush=True), sys.stdin.readline()))
"""


@contextlib.contextmanager
def build_half_way(folder):
    """A build in another process that has written one batch, and goes on when its stdin closes."""
    command = [sys.executable, "-c", PAUSING_BUILD, folder]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_a_killed_build_leaves_the_old_snapshot_and_the_next_clears_its_litter(tmp_path, opened):
    old = build(videos(), tmp_path)
    with build_half_way(tmp_path):
        pass
    assert len(os.listdir(tmp_path)) == 2
    assert opened(tmp_path).version == old.version
    Snapshot(tmp_path).verify()
    build(videos(), tmp_path)
    assert os.listdir(tmp_path) == ["catalog.slatewise"]


def test_two_builds_at_once_are_both_whole_and_the_last_to_end_stays(tmp_path, opened):
    with build_half_way(tmp_path) as slow:
        build(videos(), tmp_path)
        assert look_up(opened(tmp_path), ["a", 0]).known.tolist() == [True, False]
        slow.communicate()
        assert slow.returncode == 0
    assert_numbered(look_up(opened(tmp_path), range(3000), "tags"), range(3000))
    Snapshot(tmp_path).verify()
    assert os.listdir(tmp_path) == ["catalog.slatewise"]


def test_a_refused_table_changes_nothing(tmp_path, opened):
    build(videos(), tmp_path)
    catalog = opened(tmp_path)
    with pytest.raises(InvalidInput):
        build(ListTable(list("abcda"), brand=list("vwxyz")), tmp_path)
    assert catalog.is_current()
    assert os.listdir(tmp_path) == ["catalog.slatewise"]


def test_a_write_that_fails_changes_nothing(tmp_path, opened):
    old = build(videos(), tmp_path)
    failed = subprocess.run(
        [sys.executable, "-c", PAUSING_BUILD, tmp_path],
        cwd=ROOT,
        input=b"",
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (180_000, 180_000)),
    )
    assert b"File too large" in failed.stderr
    assert opened(tmp_path).version == old.version
    assert os.listdir(tmp_path) == ["catalog.slatewise"]


def test_a_build_removes_nothing_that_is_not_its_own(tmp_path):
    others = {
        "notes.txt": b"",
        "catalog.slatewise.old": b"SLATECAT",
        ".catalog.slatewise.mine.draft": b"SLATECAT",
        ".catalog.slatewise.0123456789abcdef.draft": b"named like a draft",
    }
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
    link = tmp_path / ".catalog.slatewise.aaaaaaaaaaaaaaaa.draft"
    link.symlink_to("catalog.slatewise.old")
    build(videos(), tmp_path)
    assert {name: (tmp_path / name).read_bytes() for name in others} == others
    assert link.is_symlink()


def test_a_build_does_not_replace_a_foreign_file(tmp_path):
    foreign = tmp_path / "catalog.slatewise"
    foreign.write_text("precious")
    with pytest.raises(InvalidInput, match="left alone"):
        build(videos(), tmp_path)
    with pytest.raises(InvalidInput, match="is a file"):
        build(videos(), foreign)
    assert foreign.read_text() == "precious"


def test_a_snapshot_is_as_readable_as_any_new_file(tmp_path):
    build(videos(), tmp_path)
    (tmp_path / "plain").touch()
    assert (tmp_path / "catalog.slatewise").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize("mmap", [False, True])
def test_an_open_catalog_outlives_its_file(tmp_path, opened, mmap):
    build(numbered(2000), tmp_path)
    old = opened(tmp_path, mmap=mmap)
    build(videos(), tmp_path)
    new = opened(tmp_path)
    assert (old.is_current(), new.is_current()) == (False, True)
    assert old.version != new.version
    old.close()
    assert_numbered(look_up(old, range(2000), "tags"), range(2000))
    (tmp_path / "catalog.slatewise").unlink()
    assert not new.is_current()
    assert look_up(new, ["a"]).embeddings.to_array().tolist() == [[1, 0, 0]]


def test_an_open_catalog_is_untouched_by_writes_to_its_file(tmp_path, opened):
    build(numbered(2000), tmp_path)
    catalog, path = opened(tmp_path), tmp_path / "catalog.slatewise"
    for content in (bytes(path.stat().st_size), b""):
        path.write_bytes(content)
        assert not catalog.is_current()
        assert_numbered(look_up(catalog, range(2000), "tags"), range(2000))


def test_notices_another_build_of_the_same_size_and_time(tmp_path, opened):
    path = tmp_path / "catalog.slatewise"
    build(videos(), tmp_path)
    catalog, before, content = opened(tmp_path), path.stat(), path.read_bytes()
    body, manifest = plain.unsealed(content)
    path.write_bytes(plain.sealed(body, manifest | {"version": manifest["version"][::-1]}))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert not catalog.is_current()


def test_a_copy_that_would_pass_the_memory_limit_is_refused(tmp_path, opened, monkeypatch):
    build(numbered(2000, dim=600), tmp_path)
    monkeypatch.setattr("slatewise.catalog.file.format.CGROUP", tmp_path)
    (tmp_path / "memory.stat").write_text(f"anon {97 << 20}\nfile {2 << 20}\n")
    for limit in ("max", 110 << 20):
        (tmp_path / "memory.max").write_text(f"{limit}\n")
        assert opened(tmp_path).dim == 600
    (tmp_path / "memory.max").write_text(f"{100 << 20}\n")
    with pytest.raises(InvalidInput, match=r"a copy needs 4 MiB, but .* leaves 3; raise the limit"):
        opened(tmp_path)
    assert opened(tmp_path, mmap=True).dim == 600


def test_notices_a_swapped_link(tmp_path, opened):
    for name in ("one", "two"):
        build(videos(), tmp_path / name)
        (tmp_path / f"to-{name}").symlink_to(name)
    catalog = opened(tmp_path / "to-one")
    (tmp_path / "to-two").replace(tmp_path / "to-one")
    assert not catalog.is_current()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_mapping_goes_with_the_last_call_that_uses_it(tmp_path):
    build(videos(), tmp_path)
    gc.collect()
    found = look_up(open_catalog(CatalogConfig.at(tmp_path, mmap=True)), ["a"], "genres")
    assert str(tmp_path) in Path("/proc/self/maps").read_text()
    del found
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
