"""`slatewise config check`."""

import contextlib
import dataclasses
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from slatewise.catalog import open_catalog
from slatewise.catalog.rule_values import check_policies, checked_attributes
from slatewise.engine.policy import Policy, field_of
from slatewise.engine.registry import SIMILARITIES, STRATEGIES, is_plug_in
from slatewise.service.config import Config, load_config
from slatewise_client.model.errors import InvalidInput

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.callback()
def config() -> None:
    """Work with the server's config file."""


@app.command()
def check(file: Annotated[Path, typer.Argument(help="A YAML config file.")]) -> None:
    """Check a file as `serve` would, and show what it means. Rules are checked against catalogs."""
    loaded = load_config(file)
    if any(map(_names_plug_in, loaded.policies.values())):
        _compile(file, loaded)
    warnings = [line for name in loaded.catalogs for line in _check_rules(file, loaded, name)]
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


def _check_rules(file: Path, loaded: Config, name: str) -> list[str]:
    """Open a catalog if rules read it. It need not be on the machine that checks the config."""
    if not any(policy.catalog == name and checked_attributes(policy) for policy in loaded.policies.values()):
        return []
    where = loaded.catalogs[name]
    try:
        catalog = open_catalog(dataclasses.replace(where, mmap=where.path is not None))
    except (InvalidInput, OSError) as error:
        return [f"catalogs.{name}: rules were not checked against it: {error}"]
    with contextlib.closing(catalog):
        try:
            return check_policies(loaded.policies, name, catalog)
        except InvalidInput as error:
            raise InvalidInput(f"{file}: {error}") from None


def _names_plug_in(policy: Policy) -> bool:
    kinds = (SIMILARITIES[term.kind] for term in policy.similarity)
    return is_plug_in(STRATEGIES[policy.strategy]) or any(map(is_plug_in, kinds))


def _compile(file: Path, loaded: Config) -> None:
    from slatewise.service.reload import prepare_policies  # loads gRPC

    try:
        prepare_policies(loaded)
    except InvalidInput as error:
        raise InvalidInput(f"{file}: {error}") from None
