"""Flags made from the fields of a `Settings` class, so that each option is declared once."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, get_type_hints

import typer

from slatewise.engine.settings import Settings
from slatewise.offline.files import CsvGuard

Command = Callable[..., None]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Replace a file even if this command did not write it.")
]
CsvGuardOption = Annotated[
    CsvGuard, typer.Option(help="Which text gets a leading ' in CSV, so that spreadsheets leave it alone.")
]


def with_flags(
    settings: type[Settings],
    into: str,
    *,
    panel: str,
    environment: bool = False,
    without: Collection[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> Callable[[Command], Command]:
    """Give a command a flag for each scalar field. Its parameter `into` gets a dict of those that were set.

    With `environment`, a flag can also be set through SLATEWISE_<NAME>.
    """
    kinds = {name: _scalar(hint) for name, hint in get_type_hints(settings).items() if name not in without}
    flags = [
        _flag(field, kind, panel, environment, (aliases or {}).get(field.name))
        for field in dataclasses.fields(settings)
        if (kind := kinds.get(field.name))
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**arguments: Any) -> None:
            values = {flag.name: arguments.pop(flag.name) for flag in flags}
            command(**arguments, **{into: settings.known(values)})

        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [*(parameter for parameter in own if parameter.name != into), *flags]
        gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gather

    return decorate


def with_policy_flags(*, environment: bool = False) -> Callable[[Command], Command]:
    """Add the scalar policy fields. The parameter `policy_fields` gets a dict for `Policy.override`.

    `catalog` is left out: on the command line, `--catalog` is a folder and not a name.
    """
    from slatewise.engine.policy import Policy  # loads Numba

    return with_flags(
        Policy,
        "policy_fields",
        panel="Policy",
        environment=environment,
        without=["catalog"],
        aliases={"relevance_weight": "lambda"},
    )


def _scalar(hint: Any) -> type | None:
    """The type inside `T` or `T | None`, if a flag can hold it."""
    return next((kind for kind in (str, int, float, bool) if hint in (kind, kind | None)), None)


def _flag(
    field: dataclasses.Field[Any], kind: type, panel: str, environment: bool, alias: str | None
) -> inspect.Parameter:
    name = field.name.replace("_", "-")
    option = typer.Option(
        f"--{name}/--no-{name}" if kind is bool else f"--{name}",
        *([f"--{alias}"] if alias else []),
        help=field.metadata.get("description", "")
        + ("" if field.default is None else f" Default: {field.default}."),
        envvar=[f"SLATEWISE_{name.upper()}" for name in (field.name, alias) if name] if environment else None,
        show_default=False,
        show_envvar=False,
        rich_help_panel=panel,
    )
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
