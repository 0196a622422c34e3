"""A real `slatewise serve` on free loopback ports, which cannot outlive the process that started it."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from slatewise.cli.main import main
from slatewise_client.model.errors import Unavailable


@contextmanager
def child_server(*flags: str) -> Iterator[str]:
    """Yield the address once the server is ready. It has these flags alone, whatever SLATEWISE_* says."""
    command = [sys.executable, "-P", "-m", __name__, "serve", "--port", "0", "--admin-port", "0", *flags]
    command += ["--slow-call", "1000"]  # Nobody reads its log once it is ready, so the pipe must not fill.
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        env={name: value for name, value in os.environ.items() if not name.startswith("SLATEWISE_")},
    ) as process:
        try:
            yield f"127.0.0.1:{_port_when_ready(process.stderr or ())}"
            process.terminate()  # It then writes the end of any decision log.
            process.wait()
        finally:
            process.kill()


def _port_when_ready(log: Iterable[str]) -> int:
    line = "it logged nothing"
    for line in log:
        if line.startswith("{") and (entry := json.loads(line))["event"] == "ready":
            return int(entry["port"])
    raise Unavailable(f"the server did not start: {line.strip()}")


def _exit_with_parent() -> None:
    """The parent holds the other end of stdin, which closes however the parent ends."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    main()
