"""What `rerank` and `tune` share: the flags that say how to read a log, and which policy to start from."""

import atexit
import dataclasses
import gc
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slatewise.catalog import CatalogConfig
from slatewise.cli.flags import Command, with_flags
from slatewise.cli.progress import progress_bar
from slatewise.engine.policy import Policy
from slatewise.offline.reading import Names, Spelling
from slatewise.offline.setup import Setup
from slatewise_client.model.errors import InvalidInput, NotFound, unknown

if TYPE_CHECKING:
    from slatewise.offline.tables.log import Log


def _policy_option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Policy")


TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="Parquet, CSV or JSON Lines, with one row per candidate.")
]
ConfigOption = Annotated[Path | None, _policy_option("--config", "FILE", "Start from a policy in this file.")]
PolicyOption = Annotated[str | None, _policy_option("--policy", "NAME", "Which one. Default: default.")]
CatalogOption = Annotated[
    str | None, _policy_option("--catalog", "DIR", "A catalog, or its Redis URL, for what the table lacks.")
]
SimilarityOption = Annotated[
    list[str] | None,
    _policy_option("--similarity", "KIND", "Such as dot or jaccard:genre. Repeat it for a mean of several."),
]


def with_reading_flags(command: Command) -> Command:
    """Add the flags of `Names` and `Spelling`, for the command's parameters `names` and `spelling`."""
    command = with_flags(Names, "names", panel="Columns")(command)
    return with_flags(Spelling, "spelling", panel="Reading text")(command)


def setup_from(
    config: Path | None,
    name: str | None,
    catalog: str | None,
    similarity: Sequence[str] | None,
    fields: Mapping[str, Any],
    k: int | None,
) -> Setup:
    """The named policy of `config`, or else the default one, with the flags' changes."""
    if config is None and name not in (None, "default"):
        raise InvalidInput("--policy: names a policy in a file, so it needs --config")
    setup = Setup(Policy(), k) if config is None else _named(config, name or "default", k)
    changes = dict(fields)
    if similarity:
        terms = (term.partition(":") for term in similarity)
        changes["similarity"] = [
            {"kind": kind, "attribute": attribute or None} for kind, _, attribute in terms
        ]
    if catalog is not None:
        location = catalog if "://" in catalog else os.path.abspath(catalog)
        setup = dataclasses.replace(setup, catalog=CatalogConfig.at(location))
        changes["catalog"] = "default"
    policy = setup.policy.override(changes)
    direction_given = policy.lower_is_better or "lower_is_better" in changes
    implied = config is not None and name is None
    return dataclasses.replace(setup, policy=policy, direction_given=direction_given, policy_implied=implied)


@contextmanager
def cleaning_up_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into an exception, as with Ctrl-C, so that temporary files are removed."""
    handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def opened_log(
    table: Path, setup: Setup, names: Mapping[str, Any], spelling: Mapping[str, Any], labelled: bool = False
) -> Iterator["Log"]:
    """The log, as the flags describe it."""
    with cleaning_up_on_sigterm(), ExitStack() as stack:
        # Numba's objects live as long as the process. Collecting garbage less often saves a tenth of a run.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        # The reading thread needs the GIL often and briefly, and would wait 5 ms for it each time.
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(0.0005)
        with progress_bar("Reading", None):
            from slatewise.offline.tables.log import RequestRefused, read_log

            reading: dict[str, Any] = {"names": Names(**names), "spelling": Spelling(**spelling)}
            log = stack.enter_context(
                read_log(table, setup.policy, limits=setup.limits, labelled=labelled, **reading)
            )
            if not setup.direction_given:
                log.require_direction()
            log.warnings += setup.check_catalog(log.layout.attributes)
        try:
            yield log
        except RequestRefused as refused:
            row, request, reason = refused.args
            if setup.policy_implied:
                reason += "; the policy was 'default', since there is no --policy"
            raise RequestRefused(row, request, reason) from None


def _named(path: Path, name: str, k: int | None) -> Setup:
    from slatewise.config.file import load_config

    config = load_config(path)
    if name not in config.policies:
        problem = unknown("--policy", name, config.policies)
        if name in config.experiments:
            problem += "; an experiment cannot be replayed, but each of its arms can"
        raise NotFound(problem)
    policy = config.policies[name]
    return Setup(
        policy, k, None if policy.catalog is None else config.catalogs[policy.catalog], config.limits
    )
