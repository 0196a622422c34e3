"""Extract the candidates' numbers straight from a serialized request, and leave the rest to protobuf.

Protobuf would copy the vectors twice and convert each column to NumPy, which together take about as long
as choosing the slate. The kernel writes only what fits in its buffers, but counts everything, so a request
that is larger than usual is read again with buffers of the right size.
"""

import numpy as np
from numpy.typing import NDArray

from slatewise.jit.bits import address_of, load_word
from slatewise.jit.kernel import entry, inline
from slatewise.jit.types import Bytes, Floats, InBytes, IntTable
from slatewise.service.wire.fields import (
    DELIMITED,
    FIXED64,
    MALFORMED,
    VARINT,
    Wire,
    malformed,
    next_field,
    varint,
)
from slatewise_client.v1 import rerank_pb2 as pb

_CANDIDATES = pb.RerankRequest.CANDIDATES_FIELD_NUMBER
_NUMERIC_IDS = pb.Items.NUMERIC_IDS_FIELD_NUMBER
_SCORES = pb.Items.SCORES_FIELD_NUMBER
_EMBEDDINGS = pb.Items.EMBEDDINGS_FIELD_NUMBER
_DATA = pb.Matrix.DATA_FIELD_NUMBER
_USUAL_ITEMS, _USUAL_REST_BYTES = 2048, 2**16


class CandidateColumns:
    """`scores`, `numeric_ids` as key words, `embeddings.data` in place, and the request without them."""

    __slots__ = ("data", "rest", "scores", "words")

    def __init__(self, wire: Wire) -> None:
        size = len(wire)
        items = ids = size // 8 if size < 8 * _USUAL_ITEMS else _USUAL_ITEMS
        kept = size if size < _USUAL_REST_BYTES else _USUAL_REST_BYTES
        while True:
            scores, words, rest = np.empty(items), np.empty((ids, 2), np.int64), np.empty(kept, np.uint8)
            items, ids, kept, start, stop = _extract_columns.call(wire, scores, words, rest)
            if kept < 0:
                raise malformed("RerankRequest")
            if items <= len(scores) and ids <= len(words) and kept <= len(rest):
                break
        self.scores: NDArray[np.float64] = scores[:items]
        self.words: NDArray[np.int64] | None = words[:ids] if ids else None
        self.data: Wire | None = wire[start:stop] if start < stop else None
        self.rest: bytes = rest[:kept].tobytes()


@inline
def _copy_to_rest(wire: InBytes, start: int, stop: int, rest: Bytes, kept: int) -> int:
    """Append bytes to the `kept` that `rest` has, and return its new length."""
    if kept + stop - start <= len(rest):
        for offset in range(stop - start):
            rest[kept + offset] = wire[start + offset]
    return kept + stop - start


@inline
def _rewrite_length(rest: Bytes, head: int, body: int, kept: int) -> None:
    """Correct the length of a message that lost fields. Its tag is at `head` and its payload at `body`."""
    if kept <= len(rest):
        while rest[head] >= 128:  # Skip the tag. `next_field` has checked that it ends before `body`.
            head += 1
        size = kept - body
        for at in range(head + 1, body):  # Keep the same width; a varint may be padded with zeros.
            rest[at] = size & 127 | (128 if at + 1 < body else 0)
            size >>= 7


@inline
def _add_scores(wire: InBytes, start: int, stop: int, scores: Floats, count: int) -> int:
    more = (stop - start) // 8
    if count + more <= len(scores):
        for index in range(more):
            scores[count + index] = np.int64(load_word(address_of(wire) + start + 8 * index)).view(np.float64)
    return count + more


@inline
def _add_ids(wire: InBytes, at: int, stop: int, words: IntTable, count: int) -> tuple[int, bool]:
    while at < stop:
        value, at = varint(wire, at, stop)
        if count < len(words):
            words[count, 0], words[count, 1] = value, 0
        count += 1
    return count, at == stop


@entry
def _extract_columns(
    wire: InBytes, scores: Floats, words: IntTable, rest: Bytes
) -> tuple[int, int, int, int, int]:
    """Returns the three buffers' lengths (-1 if malformed), and the start and stop of `embeddings.data`.

    As in protobuf, a message may come in pieces, numbers may be unpacked, and the last `data` counts.
    """
    items = ids = kept = data_start = data_stop = at = 0
    # For `candidates` and its `embeddings`: the tag and the payload in `rest`, and the end in `wire`.
    items_head = items_body = items_end = matrix_head = matrix_body = matrix_end = 0
    while at < len(wire):
        field_start, valid = at, True
        in_items, in_matrix = at < items_end, at < matrix_end
        end = matrix_end if in_matrix else items_end if in_items else len(wire)
        number, wire_type, start, at = next_field(wire, at, end)
        column = number if in_items and not in_matrix else 0
        delimited = wire_type == DELIMITED
        if column == _SCORES and (delimited or wire_type == FIXED64):
            items, valid = _add_scores(wire, start, at, scores, items), (at - start) % 8 == 0
        elif column == _NUMERIC_IDS and (delimited or wire_type == VARINT):
            ids, valid = _add_ids(wire, start, at, words, ids)
        elif delimited and in_matrix and number == _DATA:
            data_start, data_stop = start, at
        elif delimited and column == _EMBEDDINGS:  # Step into the message.
            matrix_head, matrix_end, at = kept, at, start
            matrix_body = kept = _copy_to_rest(wire, field_start, start, rest, kept)
        elif delimited and not in_items and number == _CANDIDATES:  # Step into the message.
            items_head, items_end, at = kept, at, start
            items_body = kept = _copy_to_rest(wire, field_start, start, rest, kept)
        else:
            kept = _copy_to_rest(wire, field_start, at, rest, kept)
        if wire_type == MALFORMED or not valid:
            return -1, -1, -1, 0, 0
        if at == matrix_end:
            _rewrite_length(rest, matrix_head, matrix_body, kept)
        if at == items_end:
            _rewrite_length(rest, items_head, items_body, kept)
    return items, ids, kept, data_start, data_stop
