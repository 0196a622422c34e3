"""A command replaces only its own kind of output, unless it is given --force."""

import pandas as pd
import pytest

SMALL = ("--requests", 2, "--candidates", 3, "--dim", 2)
SUFFIXES = ["csv", "jsonl", "parquet"]
REAL = pd.DataFrame({"request_id": [1, 1], "position": [1, 2], "id": ["a", "b"], "score": [2.0, 1.0]})


def real_log(path):
    if path.suffix == ".parquet":
        REAL.to_parquet(path)
    elif path.suffix == ".jsonl":
        REAL.to_json(path, orient="records", lines=True)
    else:
        REAL.to_csv(path, index=False)
    return path


@pytest.fixture(params=["sample", "sample --items", "rerank"])
def write_to(request, cli, tmp_path):
    """Runs a command that writes the given file."""
    before = {
        "sample": ("sample", *SMALL),
        "sample --items": ("sample", tmp_path / "bare.csv", *SMALL, "--items"),
        "rerank": ("rerank", real_log(tmp_path / "input.csv"), "--lambda", 1, "--out"),
    }[request.param]
    return lambda path, *flags: cli(*before, path, *flags)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_real_log_is_replaced_only_by_force(write_to, tmp_path, suffix):
    path = real_log(tmp_path / f"log.{suffix}")
    content, files = path.read_bytes(), set(tmp_path.iterdir())
    assert "pass --force" in write_to(path).refusal
    assert (path.read_bytes(), set(tmp_path.iterdir())) == (content, files)
    assert write_to(path, "--force").refusal is None
    assert path.read_bytes() != content


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_empty_file_and_earlier_output_are_replaced(write_to, write, suffix):
    path = write("", f"out.{suffix}")
    assert [write_to(path).refusal for _ in range(2)] == [None, None]


@pytest.mark.parametrize("content", [b"PAR1 cut short", b"\xff\xfe\x00", b"{not json", b"\n", b"a\rb\n"])
def test_an_unreadable_file_is_kept(write_to, write, content):
    path = write(content, "out.csv")
    assert "pass --force" in write_to(path).refusal
    assert path.read_bytes() == content


@pytest.mark.parametrize("flags", [("--format", "table"), ("--csv-guard", "all"), ("--explain",), ("-k", 0)])
def test_every_form_of_slates_is_recognised(cli, tmp_path, flags):
    command = ("rerank", real_log(tmp_path / "log.csv"), "--lambda", 1, "--out", tmp_path / "out.csv", *flags)
    assert [cli(*command).refusal for _ in range(2)] == [None, None]


def test_neither_command_replaces_the_others_output(cli, tmp_path):
    log, other, slates = (tmp_path / name for name in ("log.csv", "other.csv", "slates.csv"))
    for path in (log, other):
        cli("sample", path, *SMALL)
    assert "pass --force" in cli("rerank", log, "--out", other).refusal
    assert cli("rerank", log, "--out", slates).refusal is None
    assert "pass --force" in cli("sample", slates).refusal


def test_a_sample_does_not_write_its_log_over_its_items(cli, tmp_path):
    assert "is the log itself" in cli("sample", tmp_path / "a.csv", "--items", tmp_path / "a.csv").refusal
