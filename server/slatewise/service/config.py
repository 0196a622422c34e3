"""The config file: catalogs, policies, experiments and limits, checked as a whole."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from slatewise.catalog import CatalogConfig
from slatewise.engine.errors import InvalidInput, unknown
from slatewise.engine.fields import Check, Settings, label
from slatewise.engine.limits import DEFAULT_LIMITS, Limits
from slatewise.engine.policy import Policy
from slatewise.service.experiment import Experiment
from slatewise.service.strict_yaml import MAX_BYTES, parse_yaml

DEFAULT = "default"
"""The policy of a request that names none. It exists even if the file leaves it out."""

S = TypeVar("S", bound=Settings)


def _mapping(name: str, value: Any) -> Mapping[Any, Any]:
    if value is not None and not isinstance(value, Mapping):  # not quoted: it may be a URL with a password
        found = "a list" if isinstance(value, list) else "a single value"
        raise InvalidInput(f"{name}: must be a mapping (`key: value`), not {found}")
    return value or {}


def _nested(kind: type[S], name: str, value: Any) -> S:
    if isinstance(value, kind):
        return value
    fields = _mapping(name, value)
    try:
        return kind.from_mapping(fields)
    except InvalidInput as error:
        raise InvalidInput(f"{name}.{error}") from None


def _named(kind: type[Settings]) -> Check:
    """A mapping from names to settings of one kind."""

    def check(name: str, value: Any) -> dict[str, Settings]:
        entries = _mapping(name, value).items()
        return {
            label(f"a name in {name}", key): _nested(kind, f"{name}.{key}", each) for key, each in entries
        }

    return check


def _section(kind: type[Settings]) -> Any:
    return dataclasses.field(default_factory=dict, metadata={"check": _named(kind)})


@dataclass(frozen=True)
class Config(Settings):
    """Everything that a reload can change. Every name in it refers to something in it."""

    catalogs: Mapping[str, CatalogConfig] = _section(CatalogConfig)
    policies: Mapping[str, Policy] = _section(Policy)
    experiments: Mapping[str, Experiment] = _section(Experiment)
    limits: Limits = dataclasses.field(default=DEFAULT_LIMITS, metadata={"check": partial(_nested, Limits)})

    def __post_init__(self) -> None:
        super().__post_init__()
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
    """A config file's content; of a file too large to be one, just enough to tell."""
    with open(path, "rb") as file:
        return file.read(MAX_BYTES + 1)


def parse_config(content: bytes, path: str | os.PathLike[str]) -> Config:
    """Check the content of the file at `path`, whose folder is where relative catalog paths start."""
    try:
        config = Config(**Config.known(_mapping("the file", parse_yaml(content))))
        catalogs = {name: _beside(Path(path), catalog) for name, catalog in config.catalogs.items()}
        return dataclasses.replace(config, catalogs=catalogs)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None


def _beside(file: Path, catalog: CatalogConfig) -> CatalogConfig:
    if catalog.path is None:
        return catalog
    return dataclasses.replace(catalog, path=str(file.absolute().parent / catalog.path))
