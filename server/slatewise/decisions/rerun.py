"""Runs a logged request again, by the server's own path, under its own policy or under another config."""

import dataclasses
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from slatewise.catalog import CatalogConfig
from slatewise.config.file import DEFAULT, Config
from slatewise.config.provenance import Provenance, parse_provenance, redis_layout
from slatewise.decisions.reading import Decision
from slatewise.engine import pipeline
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget, Limits
from slatewise.engine.policy import Policy
from slatewise.engine.request import Request
from slatewise.offline.setup import patient, require_reachable
from slatewise.service.routes import HeldCatalog, Route, Routes
from slatewise.service.telemetry.metrics import Metrics
from slatewise.service.wire.columns import CandidateColumns
from slatewise.service.wire.decode import decode_request, parse_request
from slatewise.service.wire.encode import encode_slate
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


class Rerun(NamedTuple):
    """A logged request, with the route and the limits under which to run it again."""

    request: Request
    route: Route
    limits: Limits

    def answer(self) -> pb.RerankResponse:
        """Raises the `SlatewiseError` with which a server would refuse, or `Unavailable`."""
        route, budget = self.route, Budget(self.limits)
        try:
            slate = pipeline.run(self.request, route.policy, route.catalog, budget)
        finally:  # Neither a slate nor a refusal says anything of the policy if the catalog was missing.
            require_reachable(route.catalog)
        applied = route.applied(slate.relevance_weight)
        return pb.RerankResponse.FromString(encode_slate(slate, self.request.candidates.ids, applied, budget))


class Rerunner:
    """Answers under `config`, or without one, under the policy that each decision records.

    `catalog` says where the requests' one catalog now is. A catalog that cannot be read raises `Unavailable`.
    """

    def __init__(self, config: Config | None, catalog: CatalogConfig | None) -> None:
        self._catalog = catalog
        self._replaced: str | None = None
        self._metrics = Metrics()
        self._open = cache(HeldCatalog)
        self._logged_routes = cache(self._routes_from_log)
        if config and catalog:
            moved = {name: _moved(catalog, redis_layout(each)) for name, each in config.catalogs.items()}
            config = dataclasses.replace(config, catalogs=moved)
        self.config = config
        self._routes = None if config is None else self._routes_of(config)

    def answer(self, decision: Decision, explain: bool = False) -> pb.RerankResponse:
        """What a server would answer now. Raises the `SlatewiseError` with which it would refuse."""
        rerun = self.current(decision)
        rerun.request.explain = explain
        return rerun.answer()

    def current(self, decision: Decision) -> Rerun:
        """The request under the config, if there is one."""
        if self._routes is None:
            return self.logged(decision)
        limits = self._routes.config.limits
        limits.check("the request's size in bytes", len(decision.request), "max_message_bytes")
        message, request = decode(decision, limits)
        route = self._routes.find(message, Budget(limits))
        self._require_one_replaced(route.policy.catalog)
        return Rerun(request, route, limits)

    def logged(self, decision: Decision, renamed: str | None = None) -> Rerun:
        """The request under the policy that served it.

        Its catalog is the config's of the same name, or else the config's that is called `renamed`. Only
        if there is neither is it looked for where the server had it.
        """
        limits = logged_limits(decision.provenance)
        message, request = decode(decision, limits)
        name = message.policy.catalog or decision.origin.policy.get("catalog")
        configured = self.config.catalogs if self.config else {}
        source = name if name in configured else renamed or name
        if name is not None:
            self._require_one_replaced(source)
        routes = self._logged_routes(decision.provenance, name, configured.get(source or ""))
        message.policy_name = DEFAULT
        return Rerun(request, routes.find(message, Budget(limits)), limits)

    def _require_one_replaced(self, name: str | None) -> None:
        """Requests of a second catalog would be answered from the first one's items, and seem to change."""
        if self._catalog is None or name is None:
            return
        self._replaced = self._replaced or name
        if name != self._replaced:
            raise Unavailable(
                f"--catalog cannot stand for both {quoted(self._replaced)} and {quoted(name)}; "
                "say where each is in the file that you give to `replay --config`"
            )

    def _routes_from_log(self, provenance: str, name: str | None, place: CatalogConfig | None) -> Routes:
        origin = parse_provenance(provenance)
        catalogs = {} if name is None else {name: place or self._logged_catalog(name, origin)}
        policy = Policy.from_mapping(origin.policy | {"catalog": name})
        return self._routes_of(Config(catalogs, {DEFAULT: policy}, limits=logged_limits(provenance)))

    def _logged_catalog(self, name: str, origin: Provenance) -> CatalogConfig:
        if self._catalog:
            return _moved(self._catalog, origin.redis_layouts.get(name, {}))
        if (folder := origin.catalogs[name]) is None:
            raise Unavailable(
                f"the catalog {quoted(name)} is in Redis, and the log has no URL; pass --catalog"
            )
        return CatalogConfig(path=folder)

    def _routes_of(self, config: Config) -> Routes:
        try:
            held = {name: self._open(patient(each)) for name, each in config.catalogs.items()}
        except (OSError, ValueError) as error:
            raise Unavailable(f"a catalog cannot be opened ({error}); name a copy with --catalog") from None
        return Routes(config, held, self._metrics)


@cache
def logged_limits(provenance: str) -> Limits:
    """The limits that the server had, within which every logged request lies."""
    return Limits.from_mapping(parse_provenance(provenance).limits)


def _moved(place: CatalogConfig, layout: dict[str, Any]) -> CatalogConfig:
    """A Redis URL does not say how the items are stored, so that stays as it was."""
    return dataclasses.replace(place, **layout) if place.redis else place
