"""The config that `slatewise serve` takes, and the figures as JSON."""

import dataclasses
import json
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import yaml

import slatewise
from slatewise.catalog import CatalogConfig
from slatewise.engine.policy import Policy
from slatewise.offline.tuning import wording
from slatewise.offline.tuning.findings import Findings
from slatewise.offline.tuning.trials import HalfResult, Result, Trial


class StartingConfig(NamedTuple):
    """The user's config file as plain data, and the name of the policy in it that is tuned."""

    sections: Mapping[str, Any] = {}
    policy_name: str = "default"


class TunedConfig(NamedTuple):
    """The user's config with that one policy changed."""

    text: str
    policy_text: str
    """The tuned policy alone. Unlike the whole text, it cannot hold a catalog's password."""
    experiment_name: str | None
    """The added experiment between that policy and top-k, if there is one."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# A config file's reader takes 1e3 for a number and PyYAML does not, so such text needs quotes.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?$"), None)


def tuned_config(findings: Findings, start: StartingConfig) -> TunedConfig:
    """Change one policy, and add a control and an experiment to try it with, if their names are free."""
    setup, name = findings.plan.setup, start.policy_name
    catalogs, policies, experiments = (
        {str(key): value for key, value in (start.sections.get(section) or {}).items()}
        for section in ("catalogs", "policies", "experiments")
    )
    catalog = {}
    if setup.catalog is not None:
        catalog["catalog"] = _add_catalog(catalogs, str(setup.policy.catalog), setup.catalog)
    written = policies.get(name) or {}
    policies[name] = _policy_fields((findings.recommended or findings.top_k).policy, written) | catalog

    prefix = "" if name == "default" else f"{name}-"
    control, trial = f"{prefix}control", f"{prefix}trial"
    adds_trial = findings.recommended is not None and not {control, trial} & {*policies, *experiments}
    if adds_trial:
        policies[control] = _policy_fields(findings.top_k.policy, written) | catalog
        experiments[trial] = {
            "salt": trial,
            "arms": [{"policy": arm, "weight": 1} for arm in (name, control)],
        }

    sections = {**start.sections, "catalogs": catalogs, "policies": policies, "experiments": experiments}
    header = f"# Written by `slatewise tune` for slates of {setup.k}.\n"
    if findings.log.generated:
        header += f"# {wording.GENERATED}\n"
    text = header + _as_yaml({key: section for key, section in sections.items() if section})
    return TunedConfig(text, _as_yaml({name: policies[name]}), trial if adds_trial else None)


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
    defaults, always = Policy().to_mapping(), {"strategy", "relevance_weight", *written}
    fields = policy.to_mapping().items()
    return {name: value for name, value in fields if name in always or value != defaults.get(name)}


def _add_catalog(catalogs: dict[str, Any], name: str, catalog: CatalogConfig) -> str:
    """Add a catalog unless it is there, and return its name. One that other policies may use is kept."""
    while name in catalogs and CatalogConfig.from_mapping(catalogs[name]) != catalog:
        name += "-tuned"
    values = {field: getattr(catalog, field.name) for field in dataclasses.fields(catalog)}
    catalogs.setdefault(
        name, {field.name: value for field, value in values.items() if value != field.default}
    )
    return name


def _as_yaml(data: Mapping[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False)
