"""The config that `slatewise serve` takes, and the figures as JSON."""

import dataclasses
import json
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import slatewise
from slatewise.catalog import CatalogConfig
from slatewise.engine.policy import Policy
from slatewise.offline.tuning import wording
from slatewise.offline.tuning.findings import Findings
from slatewise.offline.tuning.trials import HalfResult, Result, Trial
from slatewise.offline.tuning.yaml_document import Document, as_yaml

_TUNED_FIELDS = ("strategy", "relevance_weight")
_OLD_HEADER = re.compile(rf"\A# Written by `slatewise tune`.*\n(# {re.escape(wording.GENERATED)}\n)?")


class StartingConfig(NamedTuple):
    """The user's config file, and the name of the policy in it that is tuned."""

    sections: Mapping[str, Any] = {}
    """The file as plain data, with its catalogs' paths made absolute."""
    policy_name: str = "default"
    text: str = ""


class TunedConfig(NamedTuple):
    """The user's config with that one policy changed."""

    text: str
    policy_text: str
    """The tuned policy alone. Unlike the whole text, it cannot hold a catalog's password."""
    experiment_name: str | None
    """The added experiment between that policy and top-k, if there is one."""
    policies: Mapping[str, Policy]
    """What the tuned policy and any added control must be when the text is loaded."""


def tuned_config(findings: Findings, start: StartingConfig) -> TunedConfig:
    """Change one policy, and add a control and an experiment to try it with, if their names are free."""
    setup, name, document = findings.plan.setup, start.policy_name, Document(_OLD_HEADER.sub("", start.text))
    catalogs, policies, experiments = (
        {str(key): value for key, value in (start.sections.get(section) or {}).items()}
        for section in ("catalogs", "policies", "experiments")
    )
    for catalog_name, fields in catalogs.items():
        if fields.get("path"):
            document.rewrite(["catalogs", catalog_name, "path"], fields["path"])
    catalog = setup.catalog and _add_catalog(document, catalogs, str(setup.policy.catalog), setup.catalog)

    def served(trial: Trial) -> Policy:
        return trial.policy.override({"catalog": catalog}) if catalog else trial.policy

    written = policies.get(name) or {}
    tuned = {name: served(findings.recommended or findings.top_k)}
    before, after = Policy.from_mapping(written).to_mapping(), tuned[name].to_mapping()
    for field in after | before:
        if after.get(field) != before.get(field) or (field in _TUNED_FIELDS and field not in written):
            document.set(["policies", name, field], after.get(field))

    prefix = "" if name == "default" else f"{name}-"
    control, trial = f"{prefix}control", f"{prefix}trial"
    adds_trial = findings.recommended is not None and not {control, trial} & {*policies, *experiments}
    if adds_trial:
        tuned[control] = served(findings.top_k)
        document.set(["policies", control], _policy_fields(tuned[control], written))
        arms = [{"policy": arm, "weight": 1} for arm in (name, control)]
        document.set(["experiments", trial], {"salt": trial, "arms": arms})

    header = f"# Written by `slatewise tune` for slates of {setup.k}.\n"
    if findings.log.generated:
        header += f"# {wording.GENERATED}\n"
    policy_text = as_yaml({name: _policy_fields(tuned[name], written)})
    return TunedConfig(header + document.text(), policy_text, trial if adds_trial else None, tuned)


def figures_json(findings: Findings) -> str:
    """Every figure, for programs."""

    def figures_of(trial: Trial) -> dict[str, Any]:
        return {
            "policy": _policy_fields(trial.policy),
            "spends": findings.spent(trial)._asdict(),
            "whole_log_spends": findings.spent_in_all(trial)._asdict(),
            "fits_budget": findings.fits(trial),
            "choosing": _half_figures(trial.choosing),
            "held_out": _half_figures(trial.held_out),
            "whole_log": _measures(trial.whole),
        }

    figures = {
        "version": slatewise.__version__,
        "log": findings.log._asdict(),
        "k": findings.plan.setup.k,
        "budget": findings.budget,
        "budget_on": findings.budget_on,
        "objective": findings.objective,
        "summary": f"{wording.headline(findings)}. {wording.reason(findings)}",
        "cautions": list(wording.cautions(findings)),
        "notes": findings.notes,
        "recommended": figures_of(findings.recommended) if findings.recommended else None,
        "rejected": figures_of(findings.rejected) if findings.rejected else None,
        "top_k": figures_of(findings.top_k),
        "trials": [figures_of(trial) for trial in findings.trials],
    }
    return json.dumps(figures, indent=2, allow_nan=False) + "\n"


def _measures(result: Result) -> dict[str, Any]:
    return {name: estimate._asdict() for name, estimate in result.measures.items()}


def _half_figures(result: HalfResult) -> dict[str, Any]:
    coverage = {"share": result.exposure.coverage, "items": result.exposure.items_shown}
    return _measures(result) | {"coverage": coverage, "gini": result.exposure.gini}


def _policy_fields(policy: Policy, written: Collection[str] = ()) -> dict[str, Any]:
    """The fields that are tuned, that the user has `written`, or that differ from their defaults."""
    defaults, always = Policy().to_mapping(), {*_TUNED_FIELDS, *written}
    fields = policy.to_mapping().items()
    return {name: value for name, value in fields if name in always or value != defaults.get(name)}


def _add_catalog(document: Document, catalogs: Mapping[str, Any], name: str, catalog: CatalogConfig) -> str:
    """Add a catalog unless it is there, and return its name. One that other policies may use is kept."""
    while name in catalogs and CatalogConfig.from_mapping(catalogs[name]) != catalog:
        name += "-tuned"
    if name not in catalogs:
        values = {field: getattr(catalog, field.name) for field in dataclasses.fields(catalog)}
        given = {field.name: value for field, value in values.items() if value != field.default}
        document.set(["catalogs", name], given)
    return name
