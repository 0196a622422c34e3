"""`slatewise config check`."""

from pathlib import Path
from typing import Annotated

import typer

from slatewise.service.config import load_config

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.callback()
def config() -> None:
    """Work with the server's config file."""


@app.command()
def check(file: Annotated[Path, typer.Argument(help="A YAML config file.")]) -> None:
    """Check a file as `serve` would, and show what it means. Catalogs are not opened."""
    loaded = load_config(file)
    print(f"{file}: ok")
    for name, catalog in loaded.catalogs.items():
        print(f"catalog {name!r}: {catalog.location}")
    for name, policy in loaded.policies.items():
        rules = (
            f", {len(policy.caps)} caps, {len(policy.quotas)} quotas" if policy.caps or policy.quotas else ""
        )
        source = f", catalog {policy.catalog!r}" if policy.catalog else ""
        print(
            f"policy {name!r}: {policy.strategy}, relevance_weight {policy.relevance_weight:g}{rules}{source}"
        )
    for name, experiment in loaded.experiments.items():
        arms = ", ".join(f"{float(share):.1%} {policy!r}" for policy, share in experiment.shares.items())
        print(f"experiment {name!r}: {arms}")
