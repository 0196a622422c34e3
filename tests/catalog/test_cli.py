import json
import os
import pty
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.catalog.tables import look_up, values_of

COMMAND = [sys.executable, "-m", "slatewise", "catalog"]
COLUMNS = {"id": ["007", "b"], "embedding": [[1.0, 0.5], [0.0, -2.0]], "genre": ["drama", "comedy"]}
CSV = 'id,embedding,genre\n007,"[1, 0.5]",drama\nb,"[0, -2]",comedy\n'


@pytest.fixture
def run(tmp_path):
    """Runs a catalog command in the test's folder, and gives its output, or its one line of refusal."""
    (tmp_path / "items.csv").write_text(CSV)

    def run_(*args, status=0):
        done = subprocess.run([*COMMAND, *args], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, len(done.stderr.splitlines())) == (status, status), done.stderr
        return done.stderr if status else done.stdout

    return run_


def assert_holds_the_items(catalog):
    found = look_up(catalog, ["b", "007", 7], "genre")
    assert found.embeddings.to_array()[:2].tolist() == [[0, -2], [1, 0.5]]
    assert values_of(found.attributes["genre"]) == [["comedy"], ["drama"], []]


@pytest.mark.parametrize("table", ["items.csv", "items.parquet", "items.jsonl", "items.npy --ids ids.csv"])
def test_builds_from_each_kind_of_table(run, tmp_path, opened, table):
    pq.write_table(pa.table(COLUMNS), tmp_path / "items.parquet")
    (tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, pa.table(COLUMNS).to_pylist())))
    np.save(tmp_path / "items.npy", COLUMNS["embedding"])
    (tmp_path / "ids.csv").write_text("id,genre\n007,drama\nb,comedy\n")
    run("build", *table.split(), "--out", "new/videos")
    assert_holds_the_items(opened(tmp_path / "new/videos"))


def test_info_describes_what_was_built(run, tmp_path):
    built = run("build", "items.csv", "--out", "videos", "--dtype", "int8")
    assert run("info", "videos") == built
    assert built.splitlines()[3:] == ["items       2", "vectors     2 x int8", "attributes  'genre'"]
    info = json.loads(run("info", "videos", "--json", "--verify"))
    assert (info["items"], info["dtype"], info["attributes"]) == (2, "int8", ["genre"])
    snapshot = tmp_path / "videos/catalog.slatewise"
    snapshot.write_bytes(snapshot.read_bytes()[:-1])
    assert "videos/catalog.slatewise: truncated" in run("info", "videos", status=1)


def test_build_replaces_a_file_that_is_no_snapshot_only_when_forced(run, tmp_path, opened):
    (tmp_path / "catalog.slatewise").write_text("precious")
    assert "--force" in run("build", "items.csv", "--out", ".", status=1)
    assert (tmp_path / "catalog.slatewise").read_text() == "precious"
    run("build", "items.csv", "--out", ".", "--force")
    assert_holds_the_items(opened(tmp_path))


def test_takes_other_column_names_and_keeps_chosen_attributes(run, tmp_path, opened):
    (tmp_path / "other.csv").write_text("sku,tags,notes\nx,a|b,long text\n")
    flags = ["--id-column", "sku", "--embedding-column", "", "--list-separator", "|", "--out", "videos"]
    assert "valid names: notes, tags" in run("build", "other.csv", *flags, "--attribute", "tag", status=1)
    run("build", "other.csv", *flags, "--attribute", "tags")
    catalog = opened(tmp_path / "videos")
    assert (catalog.dim, catalog.attributes) == (0, ("tags",))
    assert values_of(look_up(catalog, ["x"], "tags").attributes["tags"]) == [["a", "b"]]


@pytest.mark.parametrize("row", ['b,"[1, 1]",x', 'c,"[1, nan]",x', 'c,"[1, 2, 3]",x'])
def test_a_bad_row_is_one_line_that_names_it_and_its_id(run, tmp_path, row):
    (tmp_path / "items.csv").write_text(f"{CSV}{row}\n")
    refusal = run("build", "items.csv", "--out", "videos", status=1)
    assert "row 3" in refusal
    assert f"id '{row[0]}'" in refusal
    assert os.listdir(tmp_path / "videos") == []


def test_shows_progress_on_a_terminal(run, tmp_path):
    screen, terminal = pty.openpty()
    command, environment = (
        [*COMMAND, "build", "items.csv", "--out", "videos"],
        {**os.environ, "TERM": "xterm"},
    )
    subprocess.run(command, cwd=tmp_path, env=environment, stderr=terminal, check=True)
    os.set_blocking(screen, False)
    shown = os.read(screen, 2**16)
    os.close(screen)
    os.close(terminal)
    assert b"Building" in shown


def test_loads_into_redis_and_describes_it(run, own_redis, opened):
    where = ["--prefix", "videos"]
    assert "no key videos:meta" in run("info", own_redis.url, *where, status=1)
    assert "loaded      2 items" in run("load", "items.csv", "--redis", own_redis.url, *where)
    assert "vectors     2 x float32" in run("info", own_redis.url, *where)
    assert_holds_the_items(opened(own_redis.url, prefix="videos"))
    own_redis.kill()
    refusal = run("load", "items.csv", "--redis", own_redis.url.replace("//", "//:hunter2@"), status=1)
    assert own_redis.url in refusal
    assert "hunter2" not in refusal
