"""Follows guides in the current folder, as a reader would: `python -m tests.support.follow_guide PAGE...`.

Python blocks share one session. A YAML block is saved under the name in its first line. A text block
must be the start of what the block before it printed.
"""

import contextlib
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.server import running_server


class Reader:
    def __init__(self, stack):
        self._stack, self._session, self._server, self._printed = stack, {}, None, ""

    def python(self, code):
        if self._server:
            code = code.replace("localhost:50051", self._server.address)
        with contextlib.redirect_stdout(io.StringIO()) as out:
            exec(code, self._session)
        self._printed = out.getvalue()

    def yaml(self, text):
        Path(text.partition("\n")[0].removeprefix("# ")).write_text(text, encoding="utf-8")

    def sh(self, lines):
        for program, *args in map(shlex.split, lines.splitlines()):
            if program == "pip":  # The development tools include these packages.
                continue
            assert program == "slatewise"
            self._stop_server()
            if args[0] == "serve":
                self._server = self._stack.enter_context(running_server(None, *args[1:]))
            else:
                command = [sys.executable, "-m", "slatewise", *args]
                self._printed = subprocess.check_output(command, encoding="utf-8")

    def text(self, expected):
        assert self._printed.startswith(expected.removesuffix("…\n")), (
            f"the page says:\n{expected}but it printed:\n{self._printed}"
        )

    def _stop_server(self):
        if self._server:
            self._server.process.terminate()
            self._server.process.wait()


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        reader = Reader(stack)
        for page in sys.argv[1:]:
            text = Path(page).read_text(encoding="utf-8")
            for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
                getattr(reader, language)(block)
