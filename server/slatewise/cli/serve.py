"""`slatewise serve`."""

import logging
import os
import signal
from typing import Any

import typer

from slatewise.cli.flags import with_flags, with_policy_flags
from slatewise.service.options import ServerOptions

app = typer.Typer(add_completion=False)


@app.command()
@with_policy_flags(environment=True)
@with_flags(ServerOptions, "server_fields", panel="Server", environment=True)
def serve(*, server_fields: dict[str, Any], policy_fields: dict[str, Any]) -> None:
    """Run the gRPC server. Policy flags set the policy named "default".

    Every flag can also be a variable: --max-queue is SLATEWISE_MAX_QUEUE.
    """
    options = ServerOptions(**server_fields)
    for stop in (signal.SIGTERM, signal.SIGINT):  # Until it serves, there is nothing to drain.
        signal.signal(stop, lambda *_: os._exit(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    from slatewise.service.lifecycle import Server

    Server(options, policy_fields).run()
    logging.shutdown()
    os._exit(0)  # A normal exit would wait, past the grace, for threads blocked on a silent Redis.
