"""What the server counts. `exposition.py` gives it its Prometheus names."""

import threading
from collections import Counter

from grpc import StatusCode

from slatewise.engine.slate import NoteCode, Slate
from slatewise.service.tally import Count, Histogram, Tally

_MICROSECONDS = [50, 100, 150, 250, 500, 750, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000]
_SECONDS = [*(bound / 1e6 for bound in _MICROSECONDS), 0.1, 0.25, 0.5, 1, 2.5, 5, 10]
_TENTHS = [step / 10 for step in range(11)]
_DIVERSITY = [*(step / 20 for step in range(1, 21)), 1.25, 1.5, 2]
_RETAINED = [0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.925, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995, 1]
_NATS = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5]
_VALUE = [*_TENTHS[1:], 1.5, 2, 3, 5, 10, 25, 100]
_CANDIDATES = [10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 100_000]


class RpcMetrics:
    """The calls of one method."""

    def __init__(self) -> None:
        self.started = Count()
        self.seconds = Histogram(_SECONDS)
        self.handled = {code: Tally(self.seconds) for code in StatusCode}


class SlateMetrics:
    """The slates of one policy, strategy and experiment."""

    def __init__(self) -> None:
        self.diversity, self.baseline_diversity = Histogram(_DIVERSITY, 2), Histogram(_DIVERSITY, 2)
        self.relevance_retained, self.overlap = Histogram(_RETAINED, 1), Histogram(_TENTHS, 1)
        self.candidates = Histogram(_CANDIDATES)
        self.intent_coverage, self.intent_divergence = Histogram(_TENTHS, 1), Histogram(_NATS, 5)
        self.expected_value = Histogram(_VALUE, 1e6)
        self.controls = Count()
        self.notes = {code: Count() for code in NoteCode if code.name != "UNSPECIFIED"}
        self.missing_vectors = self.unverified = 0
        self._lock = threading.Lock()
        self._slates = Tally(
            self.diversity, self.baseline_diversity, self.relevance_retained, self.overlap, self.candidates
        )
        self._intents = Tally(self.intent_coverage, self.intent_divergence, self.expected_value)

    def record(self, slate: Slate, candidates: int, control: bool) -> None:
        """Count one slate. A `control` is one whose policy asked for score order."""
        diversity, baseline, retained, overlap, shares, coverage, divergence, _, value = slate.measures
        self._slates.add(diversity, baseline, retained, overlap, candidates)
        if shares is not None:
            self._intents.add(coverage, divergence, value)
        if control:
            self.controls.add()
        if slate.notes:
            self._record_notes(slate)

    def fold(self) -> int:
        """Bring the histograms up to date, and tell how many slates there were."""
        self._intents.fold()
        return self._slates.fold()

    def _record_notes(self, slate: Slate) -> None:
        for code in {note.code for note in slate.notes}:
            self.notes[code].add()
        with self._lock:
            self.missing_vectors += sum(n.count for n in slate.notes if n.code is NoteCode.EMBEDDINGS_MISSING)
            self.unverified += sum(n.count for n in slate.notes if n.code is NoteCode.CANDIDATES_UNVERIFIED)


class ReloadMetrics:
    """The reloads of one kind. Only the reloading thread writes here."""

    def __init__(self) -> None:
        self.successes = 0
        self.failures = 0
        self.healthy = True


class Metrics:
    """All counts since the process started. They outlive reloads."""

    def __init__(self) -> None:
        self.rpcs = {method: RpcMetrics() for method in ("Rerank", "BatchRerank", "Describe")}
        self.series: dict[tuple[str, str, str], SlateMetrics] = {}
        self.shed = Count()
        self.expired = Count()
        self.oversized = Count()
        self.batch_errors = {code: Count() for code in StatusCode}
        self.reloads = {kind: ReloadMetrics() for kind in ("config", "catalog", "tls")}
        self.earlier_fetch_failures: Counter[str] = Counter()
        """By catalog name: those of versions that have been replaced."""

    def slates(self, policy: str, strategy: str, experiment: str) -> SlateMetrics:
        """The series with these labels, each of which is a name from the config or the registry."""
        labels = (policy, strategy, experiment)
        return self.series.get(labels) or self.series.setdefault(labels, SlateMetrics())
