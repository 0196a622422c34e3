"""A slate as a serialized RerankResponse.

Serialized messages merge when they are joined. So a kernel writes the numbers that every response has,
`applied` is serialized once for each route, and protobuf writes whatever else there is.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import nan

import numpy as np

from slatewise.engine.columns import NO_KEYS
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise.jit.kernel import entry, inline
from slatewise.jit.types import Bytes, InFloats, InInts, InIntTable
from slatewise.service.wire.fields import DELIMITED, FIXED64, delimited, put_double, put_varint
from slatewise_client.model.slate import Explanation, Slate
from slatewise_client.v1 import rerank_pb2 as pb

_INDICES = pb.RerankResponse.INDICES_FIELD_NUMBER
_NUMERIC_IDS = pb.RerankResponse.NUMERIC_IDS_FIELD_NUMBER
_SCORES = pb.RerankResponse.SCORES_FIELD_NUMBER
_GAINS = pb.RerankResponse.GAINS_FIELD_NUMBER
_MEASURES = pb.RerankResponse.MEASURES_FIELD_NUMBER
_PROBABILITIES = pb.RerankResponse.PROBABILITIES_FIELD_NUMBER
_MAX_BYTES_PER_PICK = 5 + 10 + 8 + 8  # An index, an id, a score and a gain.
_MAX_OTHER_BYTES = 5 * 6 + 4 * 9  # Five headers and four measures.
_WORK_PER_EXPLANATION = 2000


def encode_slate(slate: Slate, ids: Keys | None, applied: bytes, budget: Budget) -> bytes:
    """The response for a slate of candidates with these `ids`. `applied` has its policy's fields."""
    indices, chosen, measures = slate.indices, slate.ids, slate.measures
    texts = chosen if chosen and isinstance(chosen[0], str) else None
    words = NO_KEYS if ids is None or texts else ids.words
    after = nan if measures.diversity is None else measures.diversity
    before = nan if measures.baseline_diversity is None else measures.baseline_diversity
    retained, overlap = measures.relevance_retained, measures.overlap
    out = np.empty(_MAX_BYTES_PER_PICK * len(indices) + _MAX_OTHER_BYTES, np.uint8)
    size = _write_numbers.call(
        out, indices, words, slate.scores, slate.gains, after, before, retained, overlap
    )
    response = out[:size].tobytes() + applied
    if slate.drawn_with is not None:
        response += delimited(_PROBABILITIES, slate.drawn_with.tobytes())
    if slate.rule_counts:
        response += b"".join(map(_rule_count, slate.rule_counts.items()))
    if texts or slate.notes or slate.explanations or measures.intent_shares is not None:
        response += _other_fields(slate, texts, budget).SerializeToString()
    return response


def encode_result(response: bytes) -> bytes:
    """One result of a batch. Joined, these make a BatchRerankResponse."""
    result = delimited(pb.BatchResult.RESPONSE_FIELD_NUMBER, response)
    return delimited(pb.BatchRerankResponse.RESULTS_FIELD_NUMBER, result)


def encode_error(error: pb.Error) -> bytes:
    """The entry for a request of a batch that was refused."""
    return pb.BatchRerankResponse(results=[pb.BatchResult(error=error)]).SerializeToString()


@lru_cache(4096)
def _rule_count(name_and_count: tuple[str, int]) -> bytes:
    """One entry of `rule_counts`. The same few recur, and protobuf's maps are slow to fill."""
    return pb.RerankResponse(rule_counts=dict([name_and_count])).SerializeToString()


def _other_fields(slate: Slate, texts: Sequence[object] | None, budget: Budget) -> pb.RerankResponse:
    response = pb.RerankResponse(ids=texts)  # type: ignore[arg-type]
    if slate.measures.intent_shares is not None:
        response.measures.MergeFrom(pb.Measures(**slate.measures._asdict()))
    for note in slate.notes:
        response.notes.add(code=note.code.value, count=note.count, message=note.message)
    if slate.explanations:
        _add_explanations(response, slate.explanations, budget)
    return response


def _add_explanations(
    response: pb.RerankResponse, explanations: Sequence[Explanation], budget: Budget
) -> None:
    closest_ids = ["" if each.closest_id is None else str(each.closest_id) for each in explanations]
    size = 4 * sum(map(len, closest_ids))  # UTF-8 takes up to four bytes per character.
    budget.spend(_WORK_PER_EXPLANATION * len(explanations) + 4 * size, size)
    for each, closest_id in zip(explanations, closest_ids, strict=True):
        response.explanations.add(
            score_rank=each.score_rank,
            closest_position=each.closest_position,
            closest_id=closest_id,
            similarity=each.similarity,
            rule=each.rule,
            boost=each.boost,
        )


@inline
def _put_header(out: Bytes, at: int, number: int, size: int) -> int:
    return put_varint(out, put_varint(out, at, number << 3 | DELIMITED), size)


@inline
def _put_picks(out: Bytes, at: int, indices: InInts, words: InIntTable, as_ids: bool) -> int:
    """Write the picks' indices or numeric ids as a packed field."""
    size = 0
    for index in indices:  # The header needs their size, so measure each by writing it.
        size += put_varint(out, at, words[index, 0] if as_ids else index) - at
    at = _put_header(out, at, _NUMERIC_IDS if as_ids else _INDICES, size)
    for index in indices:
        at = put_varint(out, at, words[index, 0] if as_ids else index)
    return at


@inline
def _put_doubles(out: Bytes, at: int, number: int, values: InFloats) -> int:
    at = _put_header(out, at, number, 8 * len(values))
    for value in values:
        at = put_double(out, at, value)
    return at


@entry
def _write_numbers(
    out: Bytes,
    indices: InInts,
    words: InIntTable,
    scores: InFloats,
    gains: InFloats,
    diversity: float,
    baseline_diversity: float,
    relevance_retained: float,
    overlap: float,
) -> int:
    """Returns the bytes written. `words` are all the candidates' numeric ids, or none. NaN is unset."""
    at = _put_picks(out, 0, indices, words, False)
    if len(words):
        at = _put_picks(out, at, indices, words, True)
    at = _put_doubles(out, _put_doubles(out, at, _SCORES, scores), _GAINS, gains)
    end = at + 2  # Leave room for the header, which is two bytes for so short a message.
    for number, value in enumerate((diversity, baseline_diversity, relevance_retained, overlap), 1):
        if not np.isnan(value):
            end = put_double(out, put_varint(out, end, number << 3 | FIXED64), value)
    _put_header(out, at, _MEASURES, end - at - 2)
    return end
