"""One version of the config and its catalogs, and the way from a request to the policy that serves it."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from slatewise.catalog import CatalogConfig, open_catalog
from slatewise.config.file import DEFAULT, Config
from slatewise.config.provenance import Provenance, config_version
from slatewise.engine.limits import Budget
from slatewise.engine.policy import Policy
from slatewise.service.budget import TimedCatalog
from slatewise.service.hard_rules import for_fallback
from slatewise.service.recent_requests import RecentRequests
from slatewise.service.telemetry.metrics import REQUEST_RULES, Metrics
from slatewise.service.transport.status import CatalogOutOfReach
from slatewise.service.wire.decode import decode_policy
from slatewise_client.model.errors import InvalidInput, NotFound, SlatewiseError, Unavailable, quoted, unknown
from slatewise_client.response import digest_of
from slatewise_client.v1 import rerank_pb2 as pb

MAX_CACHED_OVERRIDES = 1024
MAX_CACHED_OVERRIDE_BYTES = 2048
_WORK_PER_OVERRIDE_BYTE = 3000  # A larger policy is checked and compiled in Python for each request.


class HeldCatalog:
    """A catalog that closes when the last version or call that uses it lets go of this object."""

    def __init__(self, config: CatalogConfig) -> None:
        self.config = config
        self.catalog = open_catalog(config)
        weakref.finalize(self, self.catalog.close).atexit = False


@dataclass(eq=False)
class Route:
    """A resolved policy, with all that is the same for each of its calls worked out once."""

    name: str
    experiment: str
    policy: Policy
    named_policy: Policy
    """The policy as the config has it, without any override."""
    for_fallback: pb.RerankResponse
    """A response with only `hard_rules` and `similarity_rules`."""
    config_version: str
    provenance: str
    """A `Provenance` as JSON. Like the version, it describes the named policy without any override."""
    all_catalogs: Mapping[str, HeldCatalog]
    all_metrics: Metrics
    recent: RecentRequests
    """The requests for its experiment, or else for its policy."""

    def __post_init__(self) -> None:
        wanted = self.policy.catalog
        if wanted is not None and wanted not in self.all_catalogs:
            raise NotFound(unknown("policy.catalog", wanted, self.all_catalogs))
        self.catalog = None if wanted is None else self.all_catalogs[wanted].catalog
        self.timed_catalog = None if self.catalog is None else TimedCatalog(self.catalog)
        self.metrics = self.all_metrics.slates(self.name, self.policy.strategy, self.experiment)
        self.rule_counters = {
            name: self.metrics.rule(name if self.named_policy.rules.get(name) == rule else REQUEST_RULES)
            for name, rule in self.policy.rules.items()
        }
        self._applied: dict[float, bytes] = {}

    def applied(self, relevance_weight: float) -> bytes:
        """A response with only `applied` and `for_fallback`. A floor raises λ to one of only a few values."""
        serialized = self._applied.get(relevance_weight)
        if serialized is None:
            applied = pb.Applied(
                policy=self.name,
                experiment=self.experiment,
                strategy=self.policy.strategy,
                relevance_weight=relevance_weight,
                catalog_version=self.catalog.version if self.catalog else "",
                config_version=self.config_version,
            )
            serialized = pb.RerankResponse(applied=applied).SerializeToString()
            serialized += self.for_fallback.SerializeToString()
            self._applied[relevance_weight] = serialized
        return serialized

    def override(self, serialized: bytes) -> "Route":
        """This route with a request's own `policy` over its policy."""
        try:
            return replace(self, policy=self.policy.override(decode_policy(pb.Policy.FromString(serialized))))
        except InvalidInput as error:
            raise InvalidInput(f"policy.{error}") from None


class Routes:
    """A reload replaces this object whole, and a call reads it once, so each call sees one version."""

    def __init__(
        self,
        config: Config,
        catalogs: Mapping[str, HeldCatalog],
        metrics: Metrics,
        replaced: "Routes | None" = None,
    ) -> None:
        self.config = config
        self.catalogs = catalogs
        # Each version has a cache of its own. A shared one would keep replaced catalogs open.
        self._cached_override = lru_cache(MAX_CACHED_OVERRIDES)(Route.override)
        serving = {name: [policy] for name, policy in config.policies.items()} | {
            name: [config.policies[arm.policy] for arm in experiment.arms]
            for name, experiment in config.experiments.items()
        }
        told = {name: for_fallback(policies) for name, policies in serving.items()}
        self.hard_rules = {name: response.hard_rules for name, response in told.items()}
        earlier = replaced.recent if replaced else {}
        self.recent: dict[str, RecentRequests] = {name: earlier.get(name, RecentRequests()) for name in told}
        """By `policy_name`. A name keeps its record across reloads."""

        def route(name: str, experiment: str = "") -> Route:
            policy, rules = config.policies[name], told[experiment or name]
            version, provenance = config_version(policy), Provenance.of(config, name, experiment).to_json()
            recent = self.recent[experiment or name]
            return Route(
                name, experiment, policy, policy, rules, version, provenance, catalogs, metrics, recent
            )

        self._policies = {name: route(name) for name in config.policies}
        self._arms = {
            (name, arm.policy): route(arm.policy, name)
            for name, experiment in config.experiments.items()
            for arm in experiment.arms
        }

    def find(self, request: pb.RerankRequest, budget: Budget) -> Route:
        """The route for a request's `policy_name`, `experiment_key` and `policy`."""
        route = self._named(request)
        route.recent.add(request)
        if not request.HasField("policy"):
            return route
        override = request.policy.SerializeToString()
        if len(override) > MAX_CACHED_OVERRIDE_BYTES:
            budget.spend(_WORK_PER_OVERRIDE_BYTE * len(override))
            return route.override(override)
        return self._cached_override(route, override)

    def explained(self, error: SlatewiseError, request: pb.RerankRequest) -> SlatewiseError:
        """A request's error, with the policy that refused it. A caller may have meant another."""
        route = self._named(request)  # If there is none, this raises the same error afresh.
        if self.config.policies != {DEFAULT: Policy()}:
            implicit = "" if request.policy_name else ", since the request has no policy_name"
            error = type(error)(f"{error}; the policy was {quoted(route.name)}{implicit}")
        if isinstance(error, Unavailable):
            return CatalogOutOfReach(str(error), digest_of(route.for_fallback.hard_rules))
        return error

    def _named(self, request: pb.RerankRequest) -> Route:
        name = request.policy_name or DEFAULT
        return self._policies.get(name) or self._arm(name, request.experiment_key)

    def _arm(self, name: str, key: str) -> Route:
        experiment = self.config.experiments.get(name)
        if experiment is None:
            raise NotFound(unknown("policy_name", name, [*self.config.policies, *self.config.experiments]))
        if not key:
            raise InvalidInput(f"experiment_key: required, because {quoted(name)} is an experiment")
        return self._arms[name, experiment.policy_for(key)]
