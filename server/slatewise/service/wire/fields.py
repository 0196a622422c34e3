"""Protobuf's wire format, for the few jobs where one Python object per entry would cost too much.

The kernels take any bytes: every position comes from `next_field`, which keeps it inside the message.
"""

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from slatewise.engine.kernels.keys import set_key
from slatewise.engine.keys import Spans
from slatewise.engine.limits import Limits
from slatewise.jit.bits import shift_right
from slatewise.jit.kernel import entry, inline
from slatewise.jit.types import Bytes, InBytes, IntTable
from slatewise_client.model.errors import InvalidInput
from slatewise_client.v1.rerank_pb2 import Pin, RerankRequest
from slatewise_client.wire import field_header

Wire = NDArray[np.uint8]
"""A serialized message."""

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MALFORMED = -1
"""In place of a wire type. Groups count as malformed: no proto3 message has one."""

MAX_REQUEST_ID_BYTES = 200

_REQUESTS, _DISTINCT = 1, 2  # the fields of BatchRerankRequest


def malformed(message: str) -> InvalidInput:
    """The error for bytes that do not parse as the named message."""
    return InvalidInput(f"the bytes are not a valid slatewise.v1.{message}, or a string in it is not UTF-8")


def delimited(number: int, payload: bytes) -> bytes:
    """Field `number`, below 16, holding a message, a string or packed numbers."""
    return field_header(number, len(payload)) + payload


def split_batch(wire: Wire, limits: Limits) -> tuple[list[Wire], bool]:
    """A BatchRerankRequest's requests, still serialized, and its `distinct`."""
    spans = np.empty((min(limits.max_batch, len(wire) // 2), 2), np.int64)
    count = _find_messages.call(wire, _REQUESTS, spans)
    if count < 0:
        raise malformed("BatchRerankRequest")
    limits.check("requests", count, "max_batch")
    return [wire[start:stop] for start, stop in spans[:count].tolist()], _is_distinct.call(wire)


def pinned_ids(request: Wire, limits: Limits) -> list[str | int]:
    """The ids that a RerankRequest pins, read without parsing the rest. Bad pins give no ids."""
    spans = np.empty((min(limits.max_pins, len(request) // 2), 2), np.int64)
    count = _find_messages.call(request, RerankRequest.PINS_FIELD_NUMBER, spans)
    if not 0 < count <= len(spans):
        return []
    try:
        return [Pin.FromString(request[start:stop].tobytes()).id for start, stop in spans[:count].tolist()]
    except DecodeError:
        return []


def request_id_in(wire: Wire, is_batch: bool) -> str:
    """The start of a request's `request_id`, or of a batch's first, read without parsing the rest."""
    span = np.empty((1, 2), np.int64)
    for number in (*[_REQUESTS] * is_batch, RerankRequest.REQUEST_ID_FIELD_NUMBER):
        if _find_messages.call(wire, number, span) < 1:
            return ""
        wire = wire[span[0, 0] : span[0, 1]]
    return wire[:MAX_REQUEST_ID_BYTES].tobytes().decode(errors="replace")


def text_keys(message: bytes, parent: int, number: int, count: int) -> NDArray[np.int64]:
    """The keys of the `count` strings in field `number` of field `parent`; 0 is the message itself."""
    words = np.empty((count, 2), np.int64)
    if _text_keys.call(np.frombuffer(message, np.uint8), parent, number, words) != count:
        raise malformed("RerankRequest")
    return words


def text_spans(message: bytes, number: int, count: int) -> Spans:
    """Where the `count` strings in a message's field `number` are."""
    wire, spans = np.frombuffer(message, np.uint8), np.empty((count, 2), np.int64)
    if _find_messages.call(wire, number, spans) != count:
        raise malformed("RerankRequest")
    starts, ends = spans.T.copy()
    return Spans(wire, starts, ends)


@inline
def varint(wire: InBytes, at: int, end: int) -> tuple[int, int]:
    """A varint's value and the position after it, which is beyond `end` if it is broken."""
    value = shift = 0
    while at < end and shift < 70:
        byte = int(wire[at])
        value |= (byte & 127) << shift
        at += 1
        shift += 7
        if byte < 128:
            return value, at
    return 0, end + 1


@inline
def put_varint(out: Bytes, at: int, value: int) -> int:
    """Write up to ten bytes, and return the position after them."""
    while shift_right(value, 7):
        out[at] = value & 127 | 128
        value, at = shift_right(value, 7), at + 1
    out[at] = value
    return at + 1


@inline
def put_double(out: Bytes, at: int, value: float) -> int:
    """Write eight bytes, and return the position after them."""
    bits = np.float64(value).view(np.int64)
    for offset in range(8):
        out[at + offset] = bits >> 8 * offset & 255
    return at + 8


@inline
def next_field(wire: InBytes, at: int, end: int) -> tuple[int, int, int, int]:
    """The number and wire type of the field at `at`, and where its payload starts and stops."""
    tag, start = varint(wire, at, end)
    wire_type, size = tag & 7, -1
    if wire_type == DELIMITED:
        size, start = varint(wire, start, end)
    elif wire_type == VARINT:
        size = varint(wire, start, end)[1] - start
    elif wire_type == FIXED64:
        size = 8
    elif wire_type == FIXED32:
        size = 4
    if tag < 8 or size < 0 or size > end - start:
        return 0, MALFORMED, end, end
    return tag >> 3, wire_type, start, start + size


@entry
def _find_messages(wire: InBytes, wanted: int, spans: IntTable) -> int:
    """Count the entries of a field, and note where they are while `spans` has room. -1 if malformed."""
    count = at = 0
    while at < len(wire):
        number, wire_type, start, at = next_field(wire, at, len(wire))
        if wire_type == MALFORMED:
            return -1
        if number == wanted and wire_type == DELIMITED:
            if count < len(spans):
                spans[count, 0], spans[count, 1] = start, at
            count += 1
    return count


@entry
def _is_distinct(wire: InBytes) -> bool:
    distinct, at = False, 0
    while at < len(wire):
        number, wire_type, start, at = next_field(wire, at, len(wire))
        if number == _DISTINCT and wire_type == VARINT:
            distinct = varint(wire, start, at)[0] != 0
    return distinct


@entry
def _text_keys(wire: InBytes, parent: int, wanted: int, words: IntTable) -> int:
    """Count the strings, and write their keys for as long as `words` has room. -1 if malformed."""
    count = at = 0
    parent_end = 0 if parent else len(wire)
    while at < len(wire):
        inside = at < parent_end
        number, wire_type, start, at = next_field(wire, at, parent_end if inside else len(wire))
        if wire_type == MALFORMED:
            return -1
        if wire_type == DELIMITED and inside and number == wanted:
            if count < len(words):
                set_key(wire, start, at, words, count)
            count += 1
        elif wire_type == DELIMITED and not inside and number == parent:  # Protobuf merges its repeats.
            at, parent_end = start, at
    return count
