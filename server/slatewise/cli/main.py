"""The `slatewise` command. It imports only the command that is run, so that each starts quickly."""

import importlib
import io
import os
import sys
from typing import Annotated

import typer

import slatewise
from slatewise.service.telemetry.logs import without_secrets
from slatewise_client.model.errors import SlatewiseError

COMMANDS = {
    "demo": "See a real server turn a repetitive ranking into a diverse one.",
    "serve": "Run the gRPC server.",
    "config": "Check a config file.",
    "catalog": "Build, load or describe a catalog of vectors and attributes.",
    "rerank": "Rerank a table of candidates.",
    "tune": "Choose a policy from logged requests.",
    "decisions": "Explain, export or replay the slates in a decision log.",
    "compare": "Judge an experiment from its decision log and its outcomes.",
    "sample": "Generate a log on which to try rerank and tune.",
    "compile": "Compile the kernels ahead of time, as for an image.",
}
"""Each command is a module of this package, with a Typer `app`."""

# Libraries read these as they load, so they are set before `serve` is imported. BLAS would start a thread for
# each of the node's cores, whatever the container's quota; gRPC's core would write lines that are not JSON.
_SERVER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "GRPC_VERBOSITY": "none"}


def main() -> None:
    """Run the command in `sys.argv`. A refusal is one line on stderr, and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may be in a script that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _dispatch(sys.argv[1:])
    except (SlatewiseError, OSError) as error:
        sys.exit(f"slatewise: {' '.join(without_secrets(_cause(error)).splitlines())}")


def _dispatch(args: list[str]) -> None:
    if args[:1] == ["serve"]:
        for variable, value in _SERVER_ENVIRONMENT.items():
            os.environ.setdefault(variable, value)
    if args and args[0] in COMMANDS:
        app = importlib.import_module(f"slatewise.cli.{args[0]}").app
        name, args = f"slatewise {args[0]}", args[1:]
    else:
        app, name = _overview(), "slatewise"
    typer.main.get_command(app).main(args, prog_name=name, help_option_names=["-h", "--help"])


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def _overview() -> typer.Typer:
    """An app that knows the commands by name only, for `--help`, `--version` and misspellings."""
    app = typer.Typer(add_completion=False, no_args_is_help=True)

    @app.callback()
    def overview(
        version: Annotated[
            bool, typer.Option("--version", help="Print the version.", callback=_print_version)
        ] = False,
    ) -> None:
        """Turn a scorer's candidates into a diverse slate."""

    for name, summary in COMMANDS.items():
        app.command(name, help=summary)(lambda: None)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"slatewise {slatewise.__version__}")
        raise typer.Exit
