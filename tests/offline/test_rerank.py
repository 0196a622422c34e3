"""`slatewise rerank`: tables give the slates that the library gives, and output is whole and harmless."""

import csv
import io
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import slatewise
from slatewise.engine.policy import Policy
from slatewise.offline.tables.log import MOST_BLOCK_ROWS, read_log
from tests.catalog.redis_servers import RedisServer
from tests.support.server import eventually

POLICIES = [
    *({"strategy": name, "relevance_weight": 0.5} for name in ("mmr", "msd", "dpp", "ssd", "cover")),
    {"strategy": "capacity", "intent_attribute": "tags", "relevance_weight": 0.2},
    {"strategy": "calibrated", "intent_attribute": "tags", "relevance_weight": 0.2},
    {"caps": [{"attribute": "maker", "max_count": 1}], "min_relevance_retained": 0.9},
    {"quotas": [{"attribute": "tags", "value": "c", "min_count": 2}], "min_score": -1},
    {"similarity": [{"kind": "jaccard", "attribute": "tags"}, {"kind": "dot", "weight": 0.1}]},
    {"similarity": "hamming", "relevance_weight": 0.3},
    {"similarity": "precomputed", "relevance_weight": 0.3},
]
HOSTILE = ["=1+1", "@SUM(A1)", "-2+3", "+x", "[bold red]x[/]", "\x1b]0;title\x07\x1b[2J", "007", "-5"]


def random_requests(bits=False):
    random = np.random.default_rng(1)
    return [
        {
            "request_id": [f"r{9 - request}"] * size,
            "id": [f"a long name for item {at}" for at in random.permutation(99)[:size]],
            "score": random.normal(size=size).round(1).tolist(),
            "embedding": (
                random.integers(2, size=(size, 9)) if bits else random.normal(size=(size, 9))
            ).tolist(),
            "tags": [
                random.choice(list("abcd"), random.integers(3), replace=False).tolist() for _ in range(size)
            ],
            "maker": random.integers(4, size=size).tolist(),
            "success_probability": random.random(size).tolist(),
            "similarity_matrix": random.random((size, size)).tolist(),
        }
        for request, size in enumerate([12, 1, 30, 7, 20])
    ]


def save(requests, path, interleaved=False):
    rows = [
        (at, {name: cells[at] for name, cells in each.items()})
        for each in requests
        for at in range(len(each["id"]))
    ]
    rows = [row for _, row in (sorted(rows, key=lambda pair: pair[0]) if interleaved else rows)]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return path


def from_library(requests, policy):
    slates = [
        slatewise.rerank(
            each["score"],
            np.array(each["embedding"], bool if policy.get("similarity") == "hamming" else np.float32),
            k=6,
            ids=each["id"],
            attributes={name: each[name] for name in ("tags", "maker")},
            success_probabilities=each["success_probability"],
            similarity_matrix=each["similarity_matrix"]
            if policy.get("similarity") == "precomputed"
            else None,
            **policy,
        )
        for each in requests
    ]
    return [
        (each["request_id"][0], position, item)
        for each, slate in zip(requests, slates, strict=True)
        for position, item in enumerate(slate.ids, 1)
    ]


def picks(outcome):
    return [(row["request_id"], row["position"], row["id"]) for row in outcome.rows]


@pytest.mark.parametrize("policy", POLICIES, ids=str)
@pytest.mark.parametrize(("name", "interleaved"), [("a.parquet", False), ("a.csv", True), ("a.jsonl", False)])
def test_any_named_policy_gives_the_librarys_slates(cli, write, tmp_path, policy, name, interleaved):
    requests = random_requests(bits=policy.get("similarity") == "hamming")
    config = write(yaml.safe_dump({"policies": {"mine": policy}}), "config.yaml")
    path = save(requests, tmp_path / name, interleaved)
    outcome = cli("rerank", path, "-k", 6, "--config", config, "--policy", "mine", "--format", "jsonl")
    assert picks(outcome) == from_library(requests, policy)


@pytest.mark.parametrize("rows", [1, 5, 13, 1000])
@pytest.mark.parametrize("interleaved", [False, True])
def test_requests_stay_whole_across_batches(tmp_path, rows, interleaved):
    requests = random_requests()
    with read_log(save(requests, tmp_path / "log.parquet", interleaved), Policy()) as log:
        read = [items for block in log.blocks(rows) for items in block]
    assert [items.ids.take(np.arange(len(items.ids))) for items in read] == [each["id"] for each in requests]
    for items, each in zip(read, requests, strict=True):
        np.testing.assert_allclose(items.embeddings.to_array(), each["embedding"], rtol=1e-6)


def test_a_bad_row_among_interleaved_requests_is_named(cli, write):
    rows = "".join(f"{at % 7},{at},{'x' if at == 40 else 1}\n" for at in range(99))
    assert "column 'score', row 41 (line 42)" in cli("rerank", write(f"request_id,id,score\n{rows}")).refusal


def test_a_catalog_supplies_what_the_table_lacks(cli, write, tmp_path):
    request = random_requests()[2]
    items = save([{name: request[name] for name in ("id", "embedding", "tags")}], tmp_path / "items.csv")
    log = save([{name: request[name] for name in ("request_id", "id", "score")}], tmp_path / "log.csv")
    assert cli("catalog", "build", items, "--out", tmp_path / "catalog").refusal is None
    policy = {"caps": [{"attribute": "tags", "max_count": 2}]}
    config = {"catalogs": {"c": {"path": "catalog"}}, "policies": {"default": policy | {"catalog": "c"}}}
    common = ("rerank", log, "-k", 6, "--format", "jsonl")
    assert picks(cli(*common, "--config", write(yaml.safe_dump(config), "c.yaml"))) == from_library(
        [request], policy
    )
    assert picks(cli(*common, "--catalog", tmp_path / "catalog")) == from_library([request], {})
    assert "request 'r7', from row 1 (line 2): " in cli(*common).refusal


def test_redis_serves_a_log_and_an_outage_is_no_result(cli, write, tmp_path):
    log = write("id,score\na,3\nb,2\nc,1\n")
    with RedisServer(tmp_path / "redis") as redis:
        cli(
            "catalog",
            "load",
            write("id,embedding\na,[1 0]\nb,[1 0]\nc,[0 1]\n", "items.csv"),
            "--redis",
            redis.url,
        )
        command = ("rerank", log, "--catalog", redis.url, "--lambda", 0.3, "--format", "jsonl")
        assert [row["id"] for row in cli(*command).rows] == ["a", "c", "b"]
    assert "could not be reached" in cli(*command).refusal


def test_sigterm_leaves_no_file_behind(tmp_path):
    command = [sys.executable, "-m", "slatewise", "rerank", "/dev/stdin", "--out", tmp_path / "out.csv"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, env={**os.environ, "TMPDIR": str(tmp_path)}
    ) as process:
        process.stdin.write(b"id,score\n" + b"a,1\n" * 200)
        process.stdin.flush()
        eventually(lambda: list(tmp_path.glob("slatewise-*/table")))
        process.terminate()
        assert process.wait() == 143
    assert list(tmp_path.iterdir()) == []


def test_an_empty_vector_is_missing_even_where_zeros_are_a_point(cli, write):
    path = write("request_id,id,score,embedding\n1,x,1,[5]\n2,a,3,[9]\n2,b,2,[9]\n2,c,1,\n2,d,0,[0]\n")
    flags = ("--similarity", "euclidean", "--lambda", 0, "--missing-embeddings", "last")
    outcome = cli("rerank", path, *flags, "--format", "jsonl")
    assert [row["id"] for row in outcome.rows] == ["x", "a", "d", "b", "c"]
    assert "embeddings_missing in 1 request" in outcome.err


def test_dropped_duplicates_and_unsplit_lists_are_reported(cli, write):
    outcome = cli("rerank", write("id,score,Genre\na,1,x|y\na,2,x\nb,1,y\n"), "--similarity", "jaccard:genre")
    assert "duplicates_dropped in 1 request" in outcome.err
    assert "--list-separator" in outcome.err


def test_all_formats_hold_the_same_rows(cli, write, tmp_path):
    path = write("id,score,position,embedding\n007,2,9,[1 0]\n8,1,x,[3 4]\n")
    for suffix in ("csv", "jsonl", "parquet"):
        assert cli("rerank", path, "--explain", "--out", tmp_path / f"out.{suffix}").refusal is None
    rows = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert [(row["position"], row["id"], row["input_position"]) for row in rows] == [
        (1, "007", "9"),
        (2, "8", "x"),
    ]
    assert (rows[1]["closest_id"], rows[1]["similarity"]) == ("007", pytest.approx(0.6))
    assert rows[1]["gain"] == pytest.approx(-0.3 * 0.6)
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == rows
    written = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert [(row["id"], float(row["gain"])) for row in written] == [(row["id"], row["gain"]) for row in rows]


def test_other_columns_of_any_type_are_passed_on(cli, tmp_path):
    far = pa.array([2_932_897], pa.int32()).cast(pa.date32())  # the day after 9999-12-31
    columns = {
        "id": pa.array([2**64 - 1], pa.uint64()),
        "score": [1],
        "until": far,
        "extra": [{"a": 1}],
        "odd": [np.nan],
    }
    pq.write_table(pa.table(columns), tmp_path / "log.parquet")
    command = ("rerank", tmp_path / "log.parquet", "--lambda", 1, "--format")
    (row,) = cli(*command, "jsonl").rows
    assert [row[name] for name in columns] == [str(2**64 - 1), 1, "10000-01-01", '{"a":1}', None]
    assert "10000-01-01" in cli(*command, "table").out


def test_a_table_without_rows_gives_a_header(cli, write):
    outcome = cli("rerank", write("request_id,id,score,embedding\n"))
    assert outcome.out == '"request_id","position","id","score","gain"\n'
    assert "no rows" in outcome.err


def test_a_late_fault_leaves_the_old_output_and_no_draft(cli, write, tmp_path):
    assert MOST_BLOCK_ROWS < 80_000
    rows = "".join(f"{at // 10},{at},1\n" for at in range(80_000))
    path, out = write(f"request_id,id,score\n{rows}x,x,x\n"), write("old", "out.csv")
    assert "row 80001" in cli("rerank", path, "--lambda", 1, "--out", out, "--force").refusal
    assert out.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [path, out]
    assert cli("rerank", path, "--lambda", 1).out == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "log.csv"], "is the table itself"),
        (["--out", "out.xlsx"], "must end in .csv, .jsonl or .parquet"),
        (["--out", "absent/out.csv"], "absent/out.csv: No such file"),
        (["--policy", "mine"], "needs --config"),
        (["--config", "config.yaml", "--policy", "mine"], "valid names: default"),
        (
            ["--config", "config.yaml"],
            "a request has 2 rows, above the limit of 1 (max_candidates); name the",
        ),
        (["--request-column", "user"], "has no column 'user'"),
        (["--lambda", 2], "relevance_weight: must be"),
    ],
)
def test_bad_flags_are_refused(cli, write, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write("limits: {max_candidates: 1}", "config.yaml")
    assert message in cli("rerank", write("id,score,embedding\na,1,[1]\nb,2,[2]\n"), *flags).refusal


@pytest.fixture
def hostile(write):
    rows = ({"id": text, "score": -at, "=name[/]": text} for at, text in enumerate(HOSTILE))
    return write("\n".join(map(json.dumps, rows)), "hostile.jsonl")


@pytest.mark.parametrize(
    ("guard", "guarded"), [("formulas", HOSTILE[:4]), ("all", HOSTILE[:4] + HOSTILE[6:]), ("none", [])]
)
def test_text_stays_text_in_a_spreadsheet(cli, hostile, guard, guarded):
    outcome = cli("rerank", hostile, "--lambda", 1, "--csv-guard", guard)
    header, *rows = csv.reader(io.StringIO(outcome.out.removeprefix("\ufeff")))
    expected = [f"'{text}" if text in guarded else text for text in HOSTILE]
    assert [row[1] for row in rows] == [row[4] for row in rows] == expected
    assert [float(row[2]) for row in rows] == [-at for at in range(len(HOSTILE))]
    assert header[4] == ("'=name[/]" if guarded else "=name[/]")
    assert ("--csv-guard none" in outcome.err) == bool(guarded)


def test_a_terminal_gets_a_table_and_a_progress_bar_and_obeys_no_cell(hostile):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "slatewise", "rerank", hostile, "--lambda", "1"]
    environment = {**os.environ, "COLUMNS": "150", "TERM": "xterm"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        screen = b"".join(iter(lambda: read_terminal(ours), b"")).decode()
    os.close(ours)
    assert process.returncode == 0
    for text in ("Reranking", "[bold red]x[/]", "=name[/]", r"\x1b]0;title\x07\x1b[2J"):
        assert text in screen
    assert "\x1b]0" not in screen
    assert "\x1b[2J" not in screen


def read_terminal(descriptor):
    try:
        return os.read(descriptor, 4096)
    except OSError:  # how Linux says that the other end has closed
        return b""


def test_a_pipe_is_read_and_no_library_is_loaded_without_need():
    command = [sys.executable, "-X", "importtime", "-m", "slatewise", "rerank", "/dev/stdin", "--lambda", "1"]
    done = subprocess.run(command, input="id,score\na,1\nb,2\n", capture_output=True, text=True, check=True)
    assert [row["id"] for row in csv.DictReader(io.StringIO(done.stdout))] == ["b", "a"]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"pandas", "matplotlib", "grpc", "redis"}
