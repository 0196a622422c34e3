"""The config file: catalogs, policies, experiments and limits, checked as a whole."""

import dataclasses
import hashlib
import math
import os
from bisect import bisect_right
from collections.abc import Mapping
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator

from slatewise.catalog import CatalogConfig
from slatewise.config.strict_yaml import MAX_BYTES, parse_yaml
from slatewise.engine.limits import DEFAULT_LIMITS, Limits
from slatewise.engine.policy import Policy
from slatewise.engine.settings import (
    Name,
    Settings,
    as_mapping,
    checker,
    list_of,
    number,
)
from slatewise.jit.lazy import cached_property
from slatewise_client.model.errors import InvalidInput, quoted, unknown

DEFAULT = "default"
"""The policy of a request that names none. It exists even if the file leaves it out."""

MAX_ARMS = 100

S = TypeVar("S", bound=Settings)


_check_name = checker(Name)


def _entries(section: Any) -> dict[str, Any]:
    """A name with nothing after it gets the defaults."""
    entries = as_mapping(section).items()
    return {_check_name("name", name): {} if fields is None else fields for name, fields in entries}


Section = Annotated[Mapping[str, S], BeforeValidator(_entries)]


class Arm(Settings):
    """One policy of an experiment. A weight of 0 pauses it."""

    shorthand = "policy"

    policy: Name
    weight: Annotated[float, number(0)] = 1.0


class Experiment(Settings):
    """A sticky split of users. Arms divide [0, 2^64) by weight, and the hash of a key picks a point."""

    salt: Name
    arms: Annotated[tuple[Arm, ...], list_of(MAX_ARMS)]

    def __post_init__(self) -> None:
        if not any(arm.weight for arm in self.arms):
            raise InvalidInput("arms: at least one needs a weight above 0")
        policies = [arm.policy for arm in self.arms]
        for index, policy in enumerate(policies):
            if policy in policies[:index]:
                raise InvalidInput(f"arms[{index}].policy: {quoted(policy)} already has an arm")

    def policy_for(self, key: str) -> str:
        """The arm at the first eight bytes, big-endian, of SHA-256 over "salt:key" in UTF-8."""
        point = int.from_bytes(hashlib.sha256(f"{self.salt}:{key}".encode()).digest()[:8], "big")
        return self.arms[bisect_right(self._ends, point)].policy

    @cached_property
    def shares(self) -> dict[str, Fraction]:
        """Each arm's share of the keys, by policy."""
        total = sum(Fraction(arm.weight) for arm in self.arms)
        return {arm.policy: Fraction(arm.weight) / total for arm in self.arms}

    @cached_property
    def _ends(self) -> list[int]:
        return [math.ceil(share * 2**64) for share in accumulate(self.shares.values())]


class Config(Settings):
    """Everything that a reload can change. Every name in it refers to something in it."""

    catalogs: Section[CatalogConfig] = dataclasses.field(default_factory=dict)
    policies: Section[Policy] = dataclasses.field(default_factory=dict)
    experiments: Section[Experiment] = dataclasses.field(default_factory=dict)
    limits: Limits = DEFAULT_LIMITS

    def __post_init__(self) -> None:
        if DEFAULT not in self.experiments:
            object.__setattr__(self, "policies", {DEFAULT: Policy(), **self.policies})
        for name, policy in self.policies.items():
            if policy.catalog is not None and policy.catalog not in self.catalogs:
                raise InvalidInput(unknown(f"policies.{name}.catalog", policy.catalog, self.catalogs))
        for name, experiment in self.experiments.items():
            if name in self.policies:
                raise InvalidInput(f"experiments.{name}: a policy has the same name")
            for index, arm in enumerate(experiment.arms):
                if arm.policy not in self.policies:
                    field = f"experiments.{name}.arms[{index}].policy"
                    raise InvalidInput(unknown(field, arm.policy, self.policies))

    def with_default(self, fields: Mapping[str, Any], catalog: str | None = None) -> Self:
        """This config with the command line's policy `fields` and `catalog` in its default policy."""
        if not fields and catalog is None:
            return self
        if DEFAULT not in self.policies:
            raise InvalidInput(
                '--catalog and the policy flags set the policy "default", which is an experiment'
            )
        catalogs = dict(self.catalogs)
        if catalog is not None:
            catalogs[DEFAULT] = CatalogConfig.at(catalog)
            fields = {**fields, "catalog": DEFAULT}
        policies = {**self.policies, DEFAULT: self.policies[DEFAULT].override(fields)}
        return dataclasses.replace(self, catalogs=catalogs, policies=policies)


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read and check a config file. Raises `InvalidInput`, naming the file and the field, or `OSError`."""
    return parse_config(read_config(path), path)


def read_config(path: str | os.PathLike[str]) -> bytes:
    """A config file's content, cut one byte past the limit so that `parse_config` refuses a huge file."""
    with open(path, "rb") as file:
        return file.read(MAX_BYTES + 1)


def parse_config(content: bytes, path: str | os.PathLike[str]) -> Config:
    """Check the content of the file at `path`, whose folder is where relative catalog paths start."""
    try:
        sections = parse_yaml(content)
        config = Config.from_mapping({} if sections is None else as_mapping(sections))
        catalogs = {name: _beside(Path(path), catalog) for name, catalog in config.catalogs.items()}
        return dataclasses.replace(config, catalogs=catalogs)
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from None


def _beside(file: Path, catalog: CatalogConfig) -> CatalogConfig:
    if catalog.path is None:
        return catalog
    return dataclasses.replace(catalog, path=str(file.absolute().parent / catalog.path))
