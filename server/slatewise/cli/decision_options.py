"""The arguments that the commands on a decision log share."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slatewise.catalog import CatalogConfig

if TYPE_CHECKING:
    from slatewise.decisions.rerun import Rerunner


def _time_option(text: str) -> Any:
    return typer.Option(parser=datetime.fromisoformat, metavar="TIME", help=text)


FolderArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of `serve --decision-log`.")]
SinceOption = Annotated[
    datetime | None, _time_option("Only slates from then on, as in 2026-05-01T14:00. UTC unless it says.")
]
UntilOption = Annotated[datetime | None, _time_option("Only slates before then.")]
CatalogOption = Annotated[
    str | None, typer.Option("--catalog", metavar="DIR", help="Use this catalog, or Redis URL, instead.")
]


def open_rerunner(config: Path | None, catalog: str | None) -> "Rerunner":
    """For the flags --config and --catalog."""
    from slatewise.config.file import load_config
    from slatewise.decisions.rerun import Rerunner

    loaded = load_config(config) if config else None
    if loaded and not loaded.catalogs:
        loaded = loaded.with_default({}, catalog)  # as `serve --catalog` does
    return Rerunner(loaded, CatalogConfig.at(catalog) if catalog else None)
