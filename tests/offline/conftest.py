import contextlib
import io
import json
import sys
from typing import NamedTuple
from unittest import mock

import pytest

from slatewise.cli.main import main


class Outcome(NamedTuple):
    out: str
    err: str
    refusal: str | None

    @property
    def rows(self):
        assert self.refusal is None
        return [json.loads(line) for line in self.out.split("\n")[:-1]]


def _run(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["slatewise", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Outcome(out.buffer.getvalue().decode(), err.getvalue(), ended.value.code or None)


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process, through the real entry point."""
    return _run


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes, exactly as given, under a name."""

    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture(scope="session")
def generated(cli, tmp_path_factory):
    """A generated log of 300 requests."""
    path = tmp_path_factory.mktemp("generated") / "log.parquet"
    assert cli("sample", path, "--requests", 300, "--candidates", 40, "--dim", 16).refusal is None
    return path


@pytest.fixture(scope="session")
def tuned(cli, generated):
    """The folder of a full sweep over it."""
    out = generated.with_name("tuned")
    flags = ("--intent-attribute", "genre", "--capacity", 2, "--budget-on", "scores")
    assert cli("tune", generated, "--out", out, *flags).refusal is None
    return out
