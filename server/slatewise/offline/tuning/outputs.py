"""The config that `slatewise serve` takes, and the figures as JSON."""

import dataclasses
import json
from typing import Any

import yaml

import slatewise
from slatewise.engine.policy import Policy
from slatewise.engine.settings import Settings
from slatewise.offline.tuning import wording
from slatewise.offline.tuning.findings import Findings, Part, Trial


def config_yaml(findings: Findings, *, secrets: bool = True) -> str:
    """The recommended policy as the default, top-k as a control, and an even experiment between them.

    Without `secrets` it is only for reading: a catalog's URL has no password.
    """
    setup, best = findings.plan.setup, findings.recommended
    config: dict[str, Any] = {}
    if setup.catalog is not None:
        catalog = _set_fields(setup.catalog)
        if not secrets and setup.catalog.redis is not None:
            catalog["redis"] = setup.catalog.location
        config["catalogs"] = {setup.policy.catalog: catalog}
    config["policies"] = {"default": _policy((best or findings.top_k).policy)}
    if best is not None:
        config["policies"]["control"] = _policy(findings.top_k.policy)
        arms = [{"policy": name, "weight": 1} for name in config["policies"]]
        config["experiments"] = {"trial": {"salt": "trial", "arms": arms}}
    if limits := _set_fields(setup.limits):
        config["limits"] = limits
    remarks = [f"Written by `slatewise tune` for slates of {setup.k}."]
    remarks += [wording.GENERATED] if findings.log.generated else []
    return "".join(f"# {remark}\n" for remark in remarks) + yaml.safe_dump(config, sort_keys=False)


def figures_json(findings: Findings) -> str:
    """Every figure, for programs."""
    best = findings.recommended
    figures = {
        "version": slatewise.__version__,
        "log": findings.log._asdict(),
        "k": findings.plan.setup.k,
        "budget": findings.budget,
        "summary": f"{wording.headline(findings)}. {wording.reason(findings)}",
        "cautions": list(wording.cautions(findings)),
        "notes": findings.notes,
        "recommended": None if best is None else _trial(best),
        "top_k": _trial(findings.top_k),
        "trials": [_trial(trial) for trial in findings.trials],
    }
    return json.dumps(figures, indent=2, allow_nan=False) + "\n"


def _trial(trial: Trial) -> dict[str, Any]:
    return {
        "policy": _policy(trial.policy),
        "choosing": _part(trial.choosing),
        "held_out": _part(trial.held_out),
    }


def _part(part: Part) -> dict[str, Any]:
    measures = {name: estimate._asdict() for name, estimate in part.measures.items()}
    return measures | {"coverage": {"share": part.coverage, "items": part.items_shown}}


def _policy(policy: Policy) -> dict[str, Any]:
    defaults = Policy().to_mapping()
    fields = {name: value for name, value in policy.to_mapping().items() if value != defaults.get(name)}
    return {"strategy": policy.strategy, "relevance_weight": policy.relevance_weight} | fields


def _set_fields(settings: Settings) -> dict[str, Any]:
    values = {field: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    return {field.name: value for field, value in values.items() if value != field.default}
