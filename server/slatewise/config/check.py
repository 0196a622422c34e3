"""What `config check` asks of a config. It is stricter than a server, which must load what it once did."""

import contextlib
import dataclasses
from collections.abc import Collection

from slatewise.catalog import CatalogConfig, OpenCatalog, open_catalog
from slatewise.catalog.contradictions import contradictions, contradictions_in, likely_contradictions
from slatewise.catalog.rule_attributes import lacking_attributes
from slatewise.catalog.rule_values import check_policies
from slatewise.config.file import Config
from slatewise.engine.policy import Policy
from slatewise_client.model.errors import InvalidInput


def check_config(config: Config, sent: Collection[str]) -> list[str]:
    """Raise `InvalidInput`, or return the warnings. `sent` are the attributes that come with requests."""
    warnings = []
    for name, policy in config.policies.items():
        if found := next(contradictions(policy), None):
            raise InvalidInput(f"policies.{name}.{found}")
        warnings += [f"policies.{name}.{each}" for each in likely_contradictions(policy)]
    for name, place in config.catalogs.items():
        reading = {key: each for key, each in config.policies.items() if each.catalog == name}
        if not any(policy.attributes for policy in reading.values()):
            continue
        try:
            catalog = _open(place)
        except (InvalidInput, OSError) as error:  # It need not be on the machine that checks the config.
            warnings.append(f"catalogs.{name}: rules were not checked against it: {error}")
            continue
        with contextlib.closing(catalog):
            warnings += check_policies(reading, name, catalog)
            _check_items(reading, catalog, sent)
    return warnings


def _open(place: CatalogConfig) -> OpenCatalog:
    catalog = open_catalog(dataclasses.replace(place, mmap=place.path is not None))
    if catalog.attributes is None:
        catalog.close()
        raise InvalidInput(f"{place.location} is out of reach, or has no {place.prefix}:meta")
    return catalog


def _check_items(policies: dict[str, Policy], catalog: OpenCatalog, sent: Collection[str]) -> None:
    if lacking := [
        f"policies.{name}.{each}"
        for name, policy in policies.items()
        for each in lacking_attributes(policy, catalog.attributes or (), sent)
    ]:
        raise InvalidInput("; ".join([*lacking, "if requests send it, pass --request-attribute NAME"]))
    for name, policy in policies.items():
        if found := next(contradictions_in(policy, catalog, sent), None):
            raise InvalidInput(f"policies.{name}.{found}")
