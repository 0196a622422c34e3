"""`slatewise config check`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from slatewise.config.file import Config, load_config
from slatewise.engine.policy import Policy, field_of
from slatewise.engine.registry import SIMILARITIES, STRATEGIES, is_plug_in
from slatewise_client.model.errors import InvalidInput

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.callback()
def config() -> None:
    """Work with the server's config file."""


@app.command()
def check(
    file: Annotated[Path, typer.Argument(help="A YAML config file.")],
    request_attributes: Annotated[
        list[str] | None,
        typer.Option(
            "--request-attribute",
            metavar="NAME",
            help="An attribute that requests send, so that no catalog needs it. May be repeated.",
        ),
    ] = None,
) -> None:
    """Check a file and its rules against their catalogs, and show what it means."""
    from slatewise.config.check import check_config  # loads the engine

    loaded = load_config(file)
    try:
        if any(map(_names_plug_in, loaded.policies.values())):
            _compile(loaded)
        warnings = check_config(loaded, request_attributes or ())
    except InvalidInput as error:
        raise InvalidInput(f"{file}: {error}") from None
    print(f"{file}: ok")
    for warning in warnings:
        print(f"warning: {warning}")
    for name, catalog in loaded.catalogs.items():
        print(f"catalog {name!r}: {catalog.location}")
    for name, policy in loaded.policies.items():
        kinds = Counter(map(field_of, policy.rules))
        rules = "".join(f", {count} {kind}" for kind, count in kinds.items())
        rules += f", temperature {policy.temperature:g}" if policy.temperature else ""
        source = f", catalog {policy.catalog!r}" if policy.catalog else ""
        print(
            f"policy {name!r}: {policy.strategy}, relevance_weight {policy.relevance_weight:g}{rules}{source}"
        )
    for name, experiment in loaded.experiments.items():
        arms = ", ".join(f"{float(share):.1%} {policy!r}" for policy, share in experiment.shares.items())
        print(f"experiment {name!r}: {arms}")


def _names_plug_in(policy: Policy) -> bool:
    kinds = (SIMILARITIES[term.kind] for term in policy.similarity)
    return is_plug_in(STRATEGIES[policy.strategy]) or any(map(is_plug_in, kinds))


def _compile(loaded: Config) -> None:
    from slatewise.service.reload import prepare_policies  # loads gRPC

    prepare_policies(loaded)
