"""Every metric of the server, each declared where it is counted. docs/metrics.md explains them."""

import math
import threading
import time
from collections.abc import Iterable, Mapping, Sequence

from grpc import StatusCode
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

import slatewise
from slatewise.catalog import OpenCatalog
from slatewise.service.telemetry.tally import Count, Histogram, Labelling, SeriesRegistry
from slatewise_client.model.slate import NoteCode, Slate

_MICROSECONDS = [50, 100, 150, 250, 500, 750, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000]
_SECONDS = [*(bound / 1e6 for bound in _MICROSECONDS), 0.1, 0.25, 0.5, 1, 2.5, 5, 10]
_TENTHS = [step / 10 for step in range(11)]
_DIVERSITY = [*(step / 20 for step in range(1, 21)), 1.25, 1.5, 2]
_RETAINED = [0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.925, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995, 1]
_NATS = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5]
_VALUE = [*_TENTHS[1:], 1.5, 2, 3, 5, 10, 25, 100]
_CANDIDATES = [10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 100_000]

REQUEST_RULES = "request"
"""The one label of all the rules that requests add."""

# Every code that the server gives, spelled as go-grpc-middleware spells it.
_REQUEST_ERRORS = {
    StatusCode.INVALID_ARGUMENT: "InvalidArgument",
    StatusCode.NOT_FOUND: "NotFound",
    StatusCode.INTERNAL: "Internal",
    StatusCode.UNAVAILABLE: "Unavailable",
}
_CALL_CODES = _REQUEST_ERRORS | {
    StatusCode.OK: "OK",
    StatusCode.CANCELLED: "Canceled",
    StatusCode.DEADLINE_EXCEEDED: "DeadlineExceeded",
    StatusCode.RESOURCE_EXHAUSTED: "ResourceExhausted",
    StatusCode.UNIMPLEMENTED: "Unimplemented",
}


class RpcMetrics:
    """The calls of one method. `handled[code].add(seconds)` both counts a call and times it."""

    def __init__(self, registry: SeriesRegistry, service: str, method: str) -> None:
        kind = "bidi_stream" if method.startswith("Stream") else "unary"
        labels = {"grpc_type": kind, "grpc_service": service, "grpc_method": method}
        self.started = registry.counter("grpc_server_started", "Calls started.", labels)
        seconds = registry.histogram(
            "grpc_server_handling_seconds", "From arrival to answer, queueing included.", labels, _SECONDS
        )
        self.handled = {code: registry.buffer(seconds) for code in _CALL_CODES}
        for code, name in _CALL_CODES.items():
            with_code = labels | {"grpc_code": name}
            registry.count_rows(
                "grpc_server_handled", "Calls ended, by status.", with_code, self.handled[code]
            )


class SlateMetrics:
    """The slates of one policy, strategy and experiment."""

    def __init__(self, registry: SeriesRegistry, labels: Labelling) -> None:
        def histogram(
            name: str, about: str, bounds: Sequence[float], ceiling: float = math.inf, **more: str
        ) -> Histogram:
            return registry.histogram(name, about, {**labels, **more}, bounds, ceiling)

        diversity = "Mean dissimilarity within the top k (before) and within the slate (after)."
        self._slates = registry.buffer(
            *(
                histogram("slatewise_intra_list_diversity", diversity, _DIVERSITY, 2, stage=stage)
                for stage in ("after", "before")
            ),
            histogram("slatewise_relevance_retained", "Relevance as a share of the top k's.", _RETAINED, 1),
            histogram("slatewise_top_k_overlap", "The share of the top k that is in the slate.", _TENTHS, 1),
            histogram("slatewise_candidates", "Candidates in a request.", _CANDIDATES),
        )
        self._intents = registry.buffer(
            histogram("slatewise_intent_coverage", "The total likelihood of the slate's types.", _TENTHS, 1),
            histogram("slatewise_intent_divergence", "KL divergence from the target, in nats.", _NATS, 5),
            histogram("slatewise_intent_expected_value", "The slate's value to its user.", _VALUE, 1e6),
        )
        registry.count_rows("slatewise_slates", "Slates served.", labels, self._slates)
        self._controls = registry.counter("slatewise_control_slates", "Slates in score order.", labels)
        self._notes = {
            code: registry.counter(
                "slatewise_notes", "Slates by note.", {**labels, "code": code.name.lower()}
            )
            for code in NoteCode
            if code.name != "UNSPECIFIED"
        }
        self._noted_candidates = {
            NoteCode.EMBEDDINGS_MISSING: registry.counter(
                "slatewise_missing_vectors", "Candidates without a vector.", labels
            ),
            NoteCode.CANDIDATES_UNVERIFIED: registry.counter(
                "slatewise_unverified_candidates", "Candidates that a hard rule could not check.", labels
            ),
        }
        self._registry, self._labels = registry, labels
        self._rules: dict[str, Count] = {}
        self._lock = threading.Lock()

    def rule(self, place: str) -> Count:
        """The counter of the rule at a place in the config, such as "caps[0]", or of `REQUEST_RULES`."""
        with self._lock:
            if place not in self._rules:
                about = "How often a rule acted: candidates removed, picks boosted, slots filled and so on."
                labels = {**self._labels, "rule": place}
                self._rules[place] = self._registry.counter("slatewise_rule_actions", about, labels)
            return self._rules[place]

    def record(self, slate: Slate, candidates: int, control: bool, rules: Mapping[str, Count]) -> None:
        """Count one slate. A `control` is one whose policy asked for score order."""
        measures, has_picks = slate.measures, len(slate.indices) > 0
        self._slates.add(
            measures.diversity,
            measures.baseline_diversity,
            measures.relevance_retained if has_picks else None,  # An empty slate's 1 would flatter the mean.
            measures.overlap if has_picks else None,
            candidates,
        )
        if measures.intent_shares is not None:
            self._intents.add(measures.intent_coverage, measures.intent_divergence, measures.expected_value)
        if control:
            self._controls.add()
        if rules:
            for name, count in slate.rule_counts.items():
                rules[name].add_many(count)
        if slate.notes:
            for code in {note.code for note in slate.notes}:
                self._notes[code].add()
            for note in slate.notes:
                if note.code in self._noted_candidates:
                    self._noted_candidates[note.code].add_many(note.count)


class ReloadMetrics:
    """The reloads of one kind."""

    def __init__(self, registry: SeriesRegistry, kind: str) -> None:
        labels = {"kind": kind}
        self.successes = registry.counter("slatewise_reloads", "New versions taken into use.", labels)
        self.failures = registry.counter("slatewise_reload_failures", "New versions refused.", labels)
        self.healthy = True
        about = "0 while a refused version is on disk."
        registry.gauge("slatewise_last_reload_successful", about, lambda: self.healthy, labels)


class Metrics:
    """All counts since the process started. They outlive reloads."""

    def __init__(self) -> None:
        self.registry = registry = SeriesRegistry()
        self.shed = registry.counter("slatewise_shed", "Calls refused because the server was overloaded.")
        self.expired = registry.counter("slatewise_expired", "Calls dropped past their deadline.")
        self.oversized = registry.counter("slatewise_oversized", "Calls whose message was too large.")
        self.batch_errors = {
            code: registry.counter(
                "slatewise_batch_errors", "Failed requests of batches.", {"grpc_code": name}
            )
            for code, name in _REQUEST_ERRORS.items()
        }
        self.reloads = {kind: ReloadMetrics(registry, kind) for kind in ("config", "catalog", "tls")}
        registry.gauge("slatewise_build_info", "Always 1.", lambda: 1, {"version": slatewise.__version__})
        self._slates: dict[tuple[str, str, str], SlateMetrics] = {}
        self._lock = threading.Lock()

    def slates(self, policy: str, strategy: str, experiment: str) -> SlateMetrics:
        """The series with these labels. None of them may be free text from a request."""
        key = (policy, strategy, experiment)
        with self._lock:
            if key not in self._slates:
                labels = {"policy": policy, "strategy": strategy, "experiment": experiment}
                self._slates[key] = SlateMetrics(self.registry, labels)
            return self._slates[key]


def catalog_metrics(
    catalogs: Mapping[str, OpenCatalog], earlier_failures: Mapping[str, int]
) -> Iterable[Metric]:
    """The catalogs in use now. `earlier_failures` are the failed fetches of their earlier versions."""
    items = GaugeMetricFamily("slatewise_catalog_items", "Items in the catalog.", labels=["catalog"])
    age = GaugeMetricFamily("slatewise_catalog_age_seconds", "Time since it was built.", labels=["catalog"])
    failures = CounterMetricFamily("slatewise_catalog_fetch_failures", "Failed fetches.", labels=["catalog"])
    for name, catalog in catalogs.items():
        info = catalog.info()
        if info.items is not None:
            items.add_metric([name], info.items)
        if info.built_at:
            age.add_metric([name], time.time() - info.built_at)
        failures.add_metric([name], earlier_failures[name] + catalog.fetch_failures)
    return items, age, failures
