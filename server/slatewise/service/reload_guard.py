"""Finds a new config's need for an attribute that neither the catalog nor the callers supply.

Requests are judged by the `policy_name` that they send, so an arm takes its experiment's requests.
"""

from collections.abc import Mapping

from slatewise.catalog.rule_attributes import readers, suggestion
from slatewise.config.file import Config
from slatewise.engine.compiled_policy import compile_policy
from slatewise.engine.policy import Policy
from slatewise.service.recent_requests import MOST_LACKING
from slatewise.service.routes import HeldCatalog, Routes
from slatewise_client.model.errors import quoted


def unmet_need(current: Routes, config: Config, catalogs: Mapping[str, HeldCatalog]) -> str | None:
    """Why calls that work now would be refused under `config`, or None.

    A name that is new has no such calls, and could get none until it is loaded, so it is not judged.
    The message has no counts, so that it is logged once however often the config is tried.
    """
    for name, recent in current.recent.items():
        before = {
            arm: _from_requests(policy, current.catalogs)
            for arm, policy in _serving(current.config, name).items()
        }
        of_every_arm = set.intersection(*before.values())
        for arm, policy in _serving(config, name).items():
            if not recent and policy.catalog is None:
                continue  # There is nothing to judge it by.
            witnesses = [recent] if recent else current.recent.values()
            for attribute in sorted(_from_requests(policy, catalogs) - before.get(arm, of_every_arm)):
                if not any(each.carry(attribute) for each in witnesses):
                    requests = (
                        f"over {MOST_LACKING:.0%} of the recent requests for {quoted(name)} lack it"
                        if recent
                        else f"no request with the policy_name {quoted(name)} has come yet to bring it"
                    )
                    need = f"policies.{arm}.{readers(policy)[attribute]}: needs {quoted(attribute)}"
                    return f"{need}, but {_no_source(policy, attribute, catalogs)}, and {requests}"
    return None


def _serving(config: Config, name: str) -> dict[str, Policy]:
    """The policies that may answer a request for this name."""
    if experiment := config.experiments.get(name):
        return {arm.policy: config.policies[arm.policy] for arm in experiment.arms if arm.weight}
    return {name: config.policies[name]} if name in config.policies else {}


def _held(policy: Policy, catalogs: Mapping[str, HeldCatalog]) -> tuple[str, ...] | None:
    return () if policy.catalog is None else catalogs[policy.catalog].catalog.attributes


def _from_requests(policy: Policy, catalogs: Mapping[str, HeldCatalog]) -> set[str]:
    """The attributes without which a request is refused, and that the catalog is not known to have."""
    compiled = compile_policy(policy)
    needed = {use.name for use in compiled.attributes if use.required_by or compiled.needs_similarity}
    return needed.difference(_held(policy, catalogs) or ())


def _no_source(policy: Policy, attribute: str, catalogs: Mapping[str, HeldCatalog]) -> str:
    if policy.catalog is None:
        return "the policy has no catalog"
    held = _held(policy, catalogs)
    problem = "is out of reach" if held is None else f"lacks it{suggestion(attribute, held)}"
    return f"the catalog {quoted(policy.catalog)} {problem}"
