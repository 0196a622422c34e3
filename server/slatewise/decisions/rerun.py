"""Runs a logged request again, by the server's own path, under its own policy or under another config."""

import dataclasses
from functools import cache
from typing import NamedTuple

import numpy as np

from slatewise.catalog import CatalogConfig
from slatewise.decisions.reading import Decision
from slatewise.engine import pipeline
from slatewise.engine.columns import Keys
from slatewise.engine.limits import Budget, Limits
from slatewise.engine.policy import Policy
from slatewise.engine.request import Request
from slatewise.offline.setup import patient, require_reachable
from slatewise.service.columns import CandidateColumns
from slatewise.service.config import DEFAULT, Config
from slatewise.service.decode import decode_request, parse_request
from slatewise.service.encode import encode_slate
from slatewise.service.metrics import Metrics
from slatewise.service.provenance import parse_provenance
from slatewise.service.routes import HeldCatalog, Routes
from slatewise_client.model.errors import Unavailable, quoted
from slatewise_client.v1 import rerank_pb2 as pb


class Decoded(NamedTuple):
    """A logged request, for the router and for the engine."""

    message: pb.RerankRequest
    request: Request


def decode(decision: Decision, limits: Limits) -> Decoded:
    """The request, with what its batch withheld among its exclusions."""
    columns = CandidateColumns(np.frombuffer(decision.request, np.uint8))
    message = parse_request(columns.rest)
    request = decode_request(message, columns, Budget(limits))
    if decision.withheld and request.candidates.ids is not None:
        own = [] if request.exclude_ids is None else [request.exclude_ids.words]
        request.exclude_ids = Keys(np.concatenate([decision.withheld_keys, *own]), ())
    return Decoded(message, request)


class Rerunner:
    """Answers under `config`, or without one, under the policy that each decision records.

    A `catalog` takes the place of every other. A catalog that cannot be read raises `Unavailable`.
    """

    def __init__(self, config: Config | None, catalog: CatalogConfig | None) -> None:
        self._catalog = catalog
        self._metrics = Metrics()
        self._open = cache(HeldCatalog)
        self._logged_routes = cache(self._routes_from_log)
        self._routes = None if config is None else self._routes_of(config)

    def answer(self, decision: Decision, explain: bool = False) -> pb.RerankResponse:
        """What a server would answer now. Raises the `SlatewiseError` with which it would refuse."""
        limits = self._routes.config.limits if self._routes else logged_limits(decision.provenance)
        message, request = decode(decision, limits)
        request.explain, routes = explain, self._routes
        if routes is None:
            routes = self._logged_routes(decision.provenance, message.policy.catalog)
            message.policy_name = DEFAULT
        route, budget = routes.find(message, Budget(limits)), Budget(limits)
        slate = pipeline.run(request, route.policy, route.catalog, budget)
        require_reachable(route.catalog)
        return pb.RerankResponse.FromString(encode_slate(slate, request.candidates.ids, route, budget))

    def _routes_from_log(self, provenance: str, asked_catalog: str) -> Routes:
        origin = parse_provenance(provenance)
        name = asked_catalog or origin.policy.get("catalog")
        catalogs = (
            {} if name is None else {name: self._catalog or _logged_catalog(name, origin.catalogs[name])}
        )
        policy = Policy.from_mapping(origin.policy | {"catalog": name})
        return self._routes_of(Config(catalogs, {DEFAULT: policy}, limits=logged_limits(provenance)))

    def _routes_of(self, config: Config) -> Routes:
        wanted = {name: self._catalog or each for name, each in config.catalogs.items()}
        try:
            held = {name: self._open(patient(each)) for name, each in wanted.items()}
        except (OSError, ValueError) as error:
            raise Unavailable(f"a catalog cannot be opened ({error}); name a copy with --catalog") from None
        return Routes(dataclasses.replace(config, catalogs=wanted), held, self._metrics)


@cache
def logged_limits(provenance: str) -> Limits:
    """The limits that the server had, within which every logged request lies."""
    return Limits.from_mapping(parse_provenance(provenance).limits)


def _logged_catalog(name: str, folder: str | None) -> CatalogConfig:
    if folder is None:
        raise Unavailable(f"the catalog {quoted(name)} is in Redis, and the log has no URL; pass --catalog")
    return CatalogConfig(path=folder)
