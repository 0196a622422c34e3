"""The part of a config that served a slate, in a form that outlives the config and holds no password."""

import json
import os
from functools import lru_cache
from typing import Any, NamedTuple, Self

import slatewise
from slatewise.catalog import CatalogConfig
from slatewise.config.experiment_design import Design, digest
from slatewise.config.file import Config
from slatewise.engine.policy import Policy


def config_version(policy: Policy) -> str:
    """A digest of every field. It is the same on every replica, however the policy was spelled."""
    return digest(policy.to_mapping())


def redis_layout(catalog: CatalogConfig) -> dict[str, Any]:
    """The settings that say how a catalog's items are stored in Redis."""
    return {"prefix": catalog.prefix, "sparse": catalog.sparse}


class Provenance(NamedTuple):
    """What the decision log keeps of the config, as plain data."""

    slatewise_version: str
    policy: dict[str, Any]
    limits: dict[str, int]
    catalogs: dict[str, str | None]
    """Each catalog's folder, or None if it is in Redis. A request may ask for any of them."""
    redis_layouts: dict[str, dict[str, Any]]
    salt: str
    shares: dict[str, float]
    """Under an experiment, each arm's share of the users."""
    arm_versions: dict[str, str]
    design: str = ""
    """Under an experiment, its `Design` as JSON. Format 1 lacks it."""

    @classmethod
    def of(cls, config: Config, policy: str, experiment: str) -> Self:
        """For a named policy, served by itself or as an arm of `experiment`."""
        split = config.experiments.get(experiment)
        shares = {arm: float(share) for arm, share in split.shares.items() if share} if split else {}
        arms = {arm: config.policies[arm].to_mapping() for arm in shares}
        return cls(
            slatewise.__version__,
            config.policies[policy].to_mapping(),
            config.limits.to_mapping(),
            {name: each.path and os.path.abspath(each.path) for name, each in config.catalogs.items()},
            {name: redis_layout(each) for name, each in config.catalogs.items() if each.redis},
            split.salt if split else "",
            shares,
            {arm: digest(fields) for arm, fields in arms.items()},
            Design.of(split.salt, shares, arms).to_json() if split else "",
        )

    def to_json(self) -> str:
        """The form that the log holds."""
        return json.dumps(self._asdict())


@lru_cache(1024)
def parse_provenance(text: str) -> Provenance:
    """The inverse of `Provenance.to_json`. Fields that a later release adds are ignored."""
    fields = json.loads(text)
    return Provenance(**{name: fields[name] for name in Provenance._fields if name in fields})
