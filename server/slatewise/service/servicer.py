"""RerankService, from a request's bytes to its response's."""

from collections.abc import Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
from grpc import StatusCode

import slatewise
from slatewise.engine import pipeline
from slatewise.engine.limits import Budget
from slatewise.engine.pipeline import Batch
from slatewise.engine.registry import SIMILARITIES, STRATEGIES
from slatewise.service.budget import CallBudget
from slatewise.service.routes import HeldCatalog, Routes
from slatewise.service.served import Served
from slatewise.service.telemetry.metrics import Metrics
from slatewise.service.transport.calls import Answer, Call, Reply
from slatewise.service.transport.status import CallEnded
from slatewise.service.wire.columns import CandidateColumns
from slatewise.service.wire.decode import decode_request, parse_request
from slatewise.service.wire.encode import encode_error, encode_result, encode_slate
from slatewise.service.wire.fields import Wire, pinned_ids, split_batch
from slatewise.service.wire.size_precheck import SMALL_MESSAGE, charge_parsing
from slatewise_client.model.errors import SlatewiseError
from slatewise_client.v1 import rerank_pb2 as pb

if TYPE_CHECKING:
    from slatewise.service.decision_log.recorder import DecisionLog

SERVICE = pb.DESCRIPTOR.services_by_name["RerankService"].full_name

_LEAST_WORK_PER_REQUEST = 50_000
"""Even a request that is refused takes this, although the engine counts no work for it."""
_LONGEST_BATCH_ON_LOOP = 0.01
"""In seconds. Some work is not counted, such as that of checking a policy which has not been seen before."""


class Servicer:
    """Answers from `routes`, which a reload replaces."""

    def __init__(self, routes: Routes, metrics: Metrics) -> None:
        self.routes = routes
        self._metrics = metrics
        self.decision_log: DecisionLog | None = None

    @property
    def methods(self) -> dict[str, Answer]:
        """The service's methods by their gRPC names. A stream's is given each request in turn."""
        return {
            "Rerank": self.rerank,
            "StreamRerank": self.rerank,
            "BatchRerank": self.batch_rerank,
            "Describe": self.describe,
        }

    def rerank(self, message: bytes, call: Call) -> Reply:
        """One slate."""
        routes = self.routes
        wire, budget = np.frombuffer(message, np.uint8), CallBudget(routes.config.limits, call)
        if len(message) > SMALL_MESSAGE:
            budget.expect(len(message))
            charge_parsing(wire, budget)
        served = _slate(wire, routes, budget, None)
        return served.response, partial(self._account_for, (served,))

    def batch_rerank(self, message: bytes, call: Call) -> Reply:
        """A slate or an error for each request. Each is parsed only when its turn comes."""
        routes = self.routes
        budget, leave_at = CallBudget(routes.config.limits, call), perf_counter() + _LONGEST_BATCH_ON_LOOP
        budget.expect(len(message))
        requests, distinct = split_batch(np.frombuffer(message, np.uint8), routes.config.limits)
        budget.expect(_LEAST_WORK_PER_REQUEST * len(requests))
        batch = Batch(routes.config.limits, distinct)
        batch.budget = budget
        if distinct:
            for request in requests:
                batch.reserve(pinned_ids(request, routes.config.limits))
        results, slates, errors = [], [], []
        for done, request in enumerate(requests):
            budget.memory = 0  # Whatever became of the last request, its memory is free again.
            if done == 1:  # If the rest are like the first, a long batch can change lanes early.
                budget.expect(budget.spent * (len(requests) - 1))
            if perf_counter() > leave_at:
                budget.leave_loop()
            try:
                if len(message) > SMALL_MESSAGE:
                    charge_parsing(request, budget)
                served = _slate(request, routes, budget, batch)
                results.append(encode_result(served.response))
                slates.append(served)
            except CallEnded:
                raise
            except Exception as error:
                refusal = CallEnded.by(error)
                errors.append(refusal.code)
                results.append(encode_error(refusal.as_message()))
        return b"".join(results), partial(self._account_for, slates, errors)

    def describe(self, message: bytes, call: Call) -> Reply:
        """What this server offers."""
        return describe(self.routes).SerializeToString(), lambda: None

    def _account_for(self, slates: Sequence[Served], batch_errors: Sequence[StatusCode] = ()) -> None:
        for code in batch_errors:
            self._metrics.batch_errors[code].add()
        for served in slates:
            served.count()
        if self.decision_log is not None:
            self.decision_log.record(slates)


def _slate(wire: Wire, routes: Routes, budget: Budget, batch: Batch | None) -> Served:
    columns = CandidateColumns(wire)
    message = parse_request(columns.rest)
    request = decode_request(message, columns, budget)
    try:
        route = routes.find(message, budget)
        if batch is None:
            slate = pipeline.run(request, route.policy, route.timed_catalog, budget)
        else:
            slate = batch.run(request, route.policy, route.timed_catalog)
    except SlatewiseError as error:
        raise routes.explained(error, message) from None
    response = encode_slate(slate, request.candidates.ids, route.applied(slate.relevance_weight), budget)
    served = Served(wire, message.request_id, message.experiment_key, request.count, route, slate, response)
    if batch is not None:
        served.withheld = batch.withheld.tobytes()
        slate.explanations = ()  # A batch holds its slates to the end, and these are large.
    return served


def describe(routes: Routes) -> pb.DescribeResponse:
    """What one version of the config offers. It names no path and no URL."""
    config = routes.config
    return pb.DescribeResponse(
        version=slatewise.__version__,
        policies={name: pb.Policy(**policy.to_mapping()) for name, policy in config.policies.items()},
        strategies=list(STRATEGIES),
        similarities=list(SIMILARITIES),
        catalogs={name: _catalog_info(source) for name, source in routes.catalogs.items()},
        hard_rules=routes.hard_rules,
        limits=pb.Limits(**config.limits.to_mapping()),
        experiments={
            name: pb.Experiment(shares={policy: float(share) for policy, share in experiment.shares.items()})
            for name, experiment in config.experiments.items()
        },
    )


def _catalog_info(source: HeldCatalog) -> pb.CatalogInfo:
    info = source.catalog.info()
    return pb.CatalogInfo(
        kind=info.kind,
        version=info.version,
        items=info.items,
        dim=info.dim,
        dtype=f"DTYPE_{info.dtype.upper()}" if info.dim and info.dtype else None,
        attributes=info.attributes,
    )
