"""A slate as a serialized RerankResponse.

Serialized messages merge when they are joined, so each part is written in the way that costs least.
"""

from collections.abc import Sequence

from slatewise.engine.limits import Budget
from slatewise.engine.slate import Explanation, Slate
from slatewise.service.routes import Route
from slatewise.service.wire import delimited
from slatewise_client.v1 import rerank_pb2 as pb

_SCORES = pb.RerankResponse.SCORES_FIELD_NUMBER
_GAINS = pb.RerankResponse.GAINS_FIELD_NUMBER
_WORK_AN_EXPLANATION = 2000


def encode_slate(slate: Slate, route: Route, budget: Budget) -> bytes:
    """The response for a slate that `route` produced."""
    response = pb.RerankResponse()
    response.indices.extend(slate.indices.tolist())
    if ids := slate.ids:
        (response.ids if isinstance(ids[0], str) else response.numeric_ids).extend(ids)  # type: ignore[arg-type]
    _set_measures(response.measures, slate)
    for note in slate.notes:
        response.notes.add(code=note.code.value, count=note.count, message=note.message)
    if slate.explanations:
        _add_explanations(response, slate.explanations, budget)
    return b"".join(
        (
            response.SerializeToString(),
            delimited(_SCORES, slate.scores.tobytes()),  # packed doubles are a little-endian array
            delimited(_GAINS, slate.gains.tobytes()),
            route.applied(slate.relevance_weight),
        )
    )


def encode_result(response: bytes) -> bytes:
    """One entry of a BatchRerankResponse, which is such entries joined."""
    result = delimited(pb.BatchResult.RESPONSE_FIELD_NUMBER, response)
    return delimited(pb.BatchRerankResponse.RESULTS_FIELD_NUMBER, result)


def encode_error(code: int, message: str) -> bytes:
    """The entry for a request of a batch that was refused."""
    result = pb.BatchResult(error=pb.Error(code=code, message=message))
    return pb.BatchRerankResponse(results=[result]).SerializeToString()


def _set_measures(message: pb.Measures, slate: Slate) -> None:
    measures = slate.measures
    message.relevance_retained = measures.relevance_retained
    message.overlap = measures.overlap
    if measures.diversity is not None:
        message.diversity = measures.diversity
    if measures.baseline_diversity is not None:
        message.baseline_diversity = measures.baseline_diversity
    if measures.intent_shares is not None:
        message.MergeFrom(pb.Measures(**measures._asdict()))


def _add_explanations(
    response: pb.RerankResponse, explanations: Sequence[Explanation], budget: Budget
) -> None:
    closest_ids = ["" if each.closest_id is None else str(each.closest_id) for each in explanations]
    size = 4 * sum(map(len, closest_ids))  # bytes a character at most; also the copies on the way out
    budget.spend(_WORK_AN_EXPLANATION * len(explanations) + 4 * size, size)
    for each, closest_id in zip(explanations, closest_ids, strict=True):
        response.explanations.add(
            score_rank=each.score_rank,
            closest_position=each.closest_position,
            closest_id=closest_id,
            similarity=each.similarity,
            rule=each.rule,
        )
