"""The server's counts as Prometheus metric families."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from grpc import StatusCode
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

import slatewise
from slatewise.service.metrics import Metrics
from slatewise.service.routes import Routes
from slatewise.service.servicer import SERVICE
from slatewise.service.tally import Histogram

_RPC = ("grpc_type", "grpc_service", "grpc_method")
_SLATE = ("policy", "strategy", "experiment")
# Every code that the server gives, spelled as go-grpc-middleware spells it.
_CODES = {
    StatusCode.OK: "OK",
    StatusCode.CANCELLED: "Canceled",
    StatusCode.INVALID_ARGUMENT: "InvalidArgument",
    StatusCode.DEADLINE_EXCEEDED: "DeadlineExceeded",
    StatusCode.NOT_FOUND: "NotFound",
    StatusCode.RESOURCE_EXHAUSTED: "ResourceExhausted",
    StatusCode.INTERNAL: "Internal",
    StatusCode.UNAVAILABLE: "Unavailable",
}
_BATCH_CODES = (
    StatusCode.INVALID_ARGUMENT,
    StatusCode.NOT_FOUND,
    StatusCode.INTERNAL,
    StatusCode.UNAVAILABLE,
)
_SLATE_HISTOGRAMS = (
    ("relevance_retained", "relevance_retained", "Discounted relevance as a share of the top k's."),
    ("top_k_overlap", "overlap", "The share of the top k by score that is in the slate."),
    ("intent_coverage", "intent_coverage", "The total likelihood of the types in the slate."),
    (
        "intent_divergence",
        "intent_divergence",
        "KL divergence of the slate's types from the target, in nats.",
    ),
    ("intent_expected_value", "expected_value", "The expected value of the slate to its user."),
    ("candidates", "candidates", "Candidates in a request."),
)


def registry_of(
    metrics: Metrics, routes: Callable[[], Routes], in_flight: Callable[[], int]
) -> CollectorRegistry:
    """What /metrics shows."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(metrics, routes, in_flight))
    return registry


class _Collector(Collector):
    def __init__(self, metrics: Metrics, routes: Callable[[], Routes], in_flight: Callable[[], int]) -> None:
        self._metrics, self._routes, self._in_flight = metrics, routes, in_flight

    def collect(self) -> Iterator[Metric]:
        yield from _rpc_families(self._metrics)
        yield from _slate_families(self._metrics)
        yield from _catalog_families(self._metrics, self._routes())
        yield from _reload_families(self._metrics)
        yield _gauge("slatewise_in_flight", "Calls that are queued or running.", (), {(): self._in_flight()})
        yield _gauge(
            "slatewise_build_info", "The running version.", ["version"], {(slatewise.__version__,): 1}
        )


def _rpc_families(metrics: Metrics) -> Iterator[Metric]:
    rpcs = {("unary", SERVICE, method): rpc for method, rpc in metrics.rpcs.items()}
    handled = {
        (*labels, name): rpc.handled[code].fold()
        for labels, rpc in rpcs.items()
        for code, name in _CODES.items()
    }
    started = {labels: rpc.started.read() for labels, rpc in rpcs.items()}
    seconds = {labels: rpc.seconds for labels, rpc in rpcs.items()}
    errors = {(_CODES[code],): metrics.batch_errors[code].read() for code in _BATCH_CODES}
    yield _counter("grpc_server_started", "Calls started.", _RPC, started)
    yield _counter("grpc_server_handled", "Calls ended, by status.", (*_RPC, "grpc_code"), handled)
    yield _histogram(
        "grpc_server_handling_seconds", "From arrival to answer, queueing included.", _RPC, seconds
    )
    yield _counter("slatewise_batch_errors", "Requests of batches that got an error.", ["grpc_code"], errors)
    yield _counter(
        "slatewise_shed", "Calls refused because the queue was full.", (), {(): metrics.shed.read()}
    )
    yield _counter(
        "slatewise_expired", "Calls dropped past their deadline.", (), {(): metrics.expired.read()}
    )
    yield _counter(
        "slatewise_oversized", "Calls whose message was too large.", (), {(): metrics.oversized.read()}
    )


def _slate_families(metrics: Metrics) -> Iterator[Metric]:
    series = list(metrics.series.copy().items())
    yield _counter("slatewise_slates", "Slates served.", _SLATE, {key: each.fold() for key, each in series})
    controls = {key: each.controls.read() for key, each in series}
    yield _counter("slatewise_control_slates", "Slates whose policy asked for score order.", _SLATE, controls)
    missing = {key: each.missing_vectors for key, each in series}
    yield _counter("slatewise_missing_vectors", "Candidates without a vector.", _SLATE, missing)
    unverified = {key: each.unverified for key, each in series}
    yield _counter(
        "slatewise_unverified_candidates", "Candidates that a hard rule could not check.", _SLATE, unverified
    )
    notes = {
        (*key, code.name.lower()): count.read() for key, each in series for code, count in each.notes.items()
    }
    yield _counter("slatewise_notes", "Slates with a note, by its code.", (*_SLATE, "code"), notes)
    stages: dict[tuple[str, ...], Histogram] = {}
    for key, each in series:
        stages |= {(*key, "before"): each.baseline_diversity, (*key, "after"): each.diversity}
    about = "Mean dissimilarity within the top k (before) and within the slate (after)."
    yield _histogram("slatewise_intra_list_diversity", about, (*_SLATE, "stage"), stages)
    for name, attribute, about in _SLATE_HISTOGRAMS:
        yield _histogram(
            f"slatewise_{name}", about, _SLATE, {key: getattr(each, attribute) for key, each in series}
        )


def _catalog_families(metrics: Metrics, routes: Routes) -> Iterator[Metric]:
    infos = {name: source.catalog.info() for name, source in routes.catalogs.items()}
    items = {(name,): info.items for name, info in infos.items()}
    ages = {(name,): time.time() - info.built_at for name, info in infos.items() if info.built_at}
    failures = {
        (name,): metrics.earlier_fetch_failures[name] + source.catalog.fetch_failures
        for name, source in routes.catalogs.items()
    }
    yield _gauge("slatewise_catalog_items", "Items in the catalog.", ["catalog"], items)
    yield _gauge("slatewise_catalog_age_seconds", "Time since the catalog was built.", ["catalog"], ages)
    yield _counter("slatewise_catalog_fetch_failures", "Fetches that failed.", ["catalog"], failures)


def _reload_families(metrics: Metrics) -> Iterator[Metric]:
    kinds = metrics.reloads.items()
    successes = {(kind,): each.successes for kind, each in kinds}
    failures = {(kind,): each.failures for kind, each in kinds}
    healthy = {(kind,): each.healthy for kind, each in kinds}
    yield _counter("slatewise_reloads", "New versions taken into use.", ["kind"], successes)
    yield _counter("slatewise_reload_failures", "New versions refused.", ["kind"], failures)
    yield _gauge(
        "slatewise_last_reload_successful", "0 while a refused version is on disk.", ["kind"], healthy
    )


def _counter(name: str, about: str, labels: Iterable[str], values: Mapping[Any, float | None]) -> Metric:
    return _filled(CounterMetricFamily(name, about, labels=list(labels)), values)


def _gauge(name: str, about: str, labels: Iterable[str], values: Mapping[Any, float | None]) -> Metric:
    return _filled(GaugeMetricFamily(name, about, labels=list(labels)), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, float | None]) -> Metric:
    for labels, value in values.items():
        if value is not None:
            family.add_metric(labels, value)
    return family


def _histogram(name: str, about: str, labels: Iterable[str], histograms: Mapping[Any, Histogram]) -> Metric:
    family = HistogramMetricFamily(name, about, labels=list(labels))
    for values, histogram in histograms.items():
        buckets, total = histogram.read()
        if buckets[-1][1]:  # most policies never observe the intent measures
            family.add_metric(values, buckets, total)
    return family
