"""Runs a command in this process, through the real entry point."""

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


def run_command(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["slatewise", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Outcome(out.buffer.getvalue().decode(), err.getvalue(), ended.value.code or None)
