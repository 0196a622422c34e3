"""The messages of StreamRerank, each of which wraps one request or one answer."""

from typing import NamedTuple

import numpy as np

from slatewise.jit.kernel import entry
from slatewise.jit.types import InBytes
from slatewise.service.wire.fields import (
    DELIMITED,
    MALFORMED,
    VARINT,
    delimited,
    malformed,
    next_field,
    varint,
)
from slatewise_client.model.errors import InvalidInput
from slatewise_client.v1 import rerank_pb2 as pb

_REQUEST = pb.StreamRerankRequest.REQUEST_FIELD_NUMBER
_TIMEOUT_MS = pb.StreamRerankRequest.TIMEOUT_MS_FIELD_NUMBER


class Envelope(NamedTuple):
    """What a StreamRerankRequest holds."""

    request: bytes
    timeout: float | None
    """In seconds."""


def open_envelope(message: bytes) -> Envelope:
    """Read a StreamRerankRequest without parsing its request."""
    requests, start, stop, timeout_ms = _read_envelope.call(np.frombuffer(message, np.uint8))
    if requests < 0:
        raise malformed("StreamRerankRequest")
    if requests != 1:
        raise InvalidInput(f"request: a StreamRerankRequest must hold exactly one, not {requests}")
    return Envelope(message[start:stop], None if timeout_ms < 0 else timeout_ms / 1000)


def wrap_response(response: bytes) -> bytes:
    """The StreamRerankResponse for a serialized RerankResponse."""
    return delimited(pb.StreamRerankResponse.RESPONSE_FIELD_NUMBER, response)


def wrap_error(error: pb.Error) -> bytes:
    """The StreamRerankResponse for a request that was refused."""
    return pb.StreamRerankResponse(error=error).SerializeToString()


@entry
def _read_envelope(wire: InBytes) -> tuple[int, int, int, int]:
    """How many requests it has (-1 if malformed), the last one's start and stop, and `timeout_ms` or -1."""
    requests, first, last, timeout_ms, at = 0, 0, 0, -1, 0
    while at < len(wire):
        number, wire_type, start, at = next_field(wire, at, len(wire))
        if wire_type == MALFORMED:
            return -1, 0, 0, -1
        if number == _REQUEST and wire_type == DELIMITED:
            requests, first, last = requests + 1, start, at
        elif number == _TIMEOUT_MS and wire_type == VARINT:
            timeout_ms = varint(wire, start, at)[0] & 0xFFFFFFFF
    return requests, first, last, timeout_ms
