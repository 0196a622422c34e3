"""One version of the config and its catalogs, and the way from a request to the policy that serves it."""

import weakref
from collections.abc import Mapping

from slatewise.catalog import CatalogConfig, open_catalog
from slatewise.engine.errors import InvalidInput, NotFound, quoted, unknown
from slatewise.engine.policy import Policy
from slatewise.service.config import DEFAULT, Config
from slatewise.service.decode import decode_policy
from slatewise.service.metrics import Metrics, SlateMetrics
from slatewise_client.v1 import rerank_pb2 as pb

MAX_CACHED_OVERRIDES = 1024
MAX_CACHED_OVERRIDE_BYTES = 2048


class HeldCatalog:
    """A catalog that closes when the last version or call that uses it lets go of this object."""

    def __init__(self, config: CatalogConfig) -> None:
        self.config = config
        self.catalog = open_catalog(config)
        weakref.finalize(self, self.catalog.close).atexit = False


class Route:
    """A resolved policy, with all that is the same for each of its calls worked out once."""

    def __init__(
        self,
        name: str,
        experiment: str,
        policy: Policy,
        source: HeldCatalog | None,
        metrics: Metrics,
        hard_rules: pb.HardRules,
    ) -> None:
        self.name, self.experiment, self.policy = name, experiment, policy
        self._source = source
        self.catalog = source.catalog if source else None
        self.metrics: SlateMetrics = metrics.slates(name, policy.strategy, experiment)
        self._hard_rules = hard_rules if hard_rules.ByteSize() else None
        self._applied: dict[float, bytes] = {}

    def applied(self, relevance_weight: float) -> bytes:
        """A response with only `applied` and `hard_rules`. A floor raises λ to one of only a few values."""
        serialized = self._applied.get(relevance_weight)
        if serialized is None:
            applied = pb.Applied(
                policy=self.name,
                experiment=self.experiment,
                strategy=self.policy.strategy,
                relevance_weight=relevance_weight,
                catalog_version=self.catalog.version if self.catalog else "",
            )
            serialized = self._applied[relevance_weight] = pb.RerankResponse(
                applied=applied, hard_rules=self._hard_rules
            ).SerializeToString()
        return serialized


class Routes:
    """A reload replaces this object whole, and a call reads it once, so each call sees one version."""

    def __init__(self, config: Config, catalogs: Mapping[str, HeldCatalog], metrics: Metrics) -> None:
        self.config = config
        self.catalogs = catalogs
        self._metrics = metrics
        self._overridden: dict[tuple[Route, bytes], Route] = {}
        self.hard_rules = {name: _hard_rules([policy]) for name, policy in config.policies.items()} | {
            name: _hard_rules([config.policies[arm.policy] for arm in experiment.arms])
            for name, experiment in config.experiments.items()
        }
        self._policies = {name: self._route(name, "", policy) for name, policy in config.policies.items()}
        self._arms = {
            (name, arm.policy): self._route(arm.policy, name, config.policies[arm.policy])
            for name, experiment in config.experiments.items()
            for arm in experiment.arms
        }

    def find(self, request: pb.RerankRequest) -> Route:
        """The route for a request's `policy_name`, `experiment_key` and `policy`."""
        name = request.policy_name or DEFAULT
        route = self._policies.get(name) or self._arm(name, request.experiment_key)
        return self._with_override(route, request.policy) if request.HasField("policy") else route

    def _arm(self, name: str, key: str) -> Route:
        experiment = self.config.experiments.get(name)
        if experiment is None:
            raise NotFound(unknown("policy_name", name, [*self.config.policies, *self.config.experiments]))
        if not key:
            raise InvalidInput(f"experiment_key: required, because {quoted(name)} is an experiment")
        return self._arms[name, experiment.policy_for(key)]

    def _with_override(self, named: Route, override: pb.Policy) -> Route:
        serialized = override.SerializeToString()
        route = self._overridden.get((named, serialized))
        if route is not None:
            return route
        try:
            policy = named.policy.override(decode_policy(override))
        except InvalidInput as error:
            raise InvalidInput(f"policy.{error}") from None
        route = self._route(named.name, named.experiment, policy)
        if len(serialized) <= MAX_CACHED_OVERRIDE_BYTES:
            if len(self._overridden) >= MAX_CACHED_OVERRIDES:
                self._overridden = {}  # those in real use are back within a call each
            self._overridden[named, serialized] = route
        return route

    def _route(self, name: str, experiment: str, policy: Policy) -> Route:
        if policy.catalog is not None and policy.catalog not in self.catalogs:
            raise NotFound(unknown("policy.catalog", policy.catalog, self.catalogs))
        source = self.catalogs.get(policy.catalog or "")
        return Route(name, experiment, policy, source, self._metrics, self.hard_rules[experiment or name])


def _hard_rules(policies: list[Policy]) -> pb.HardRules:
    """What a client's fallback must keep, if any of these policies might have served the call."""
    caps = dict.fromkeys(cap for policy in policies for cap in policy.caps if not cap.soft)
    min_scores = [policy.min_score for policy in policies if policy.min_score is not None]
    return pb.HardRules(caps=[cap.to_mapping() for cap in caps], min_score=max(min_scores, default=None))
