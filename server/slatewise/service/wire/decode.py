"""A RerankRequest as the engine's columns, with no Python object for a candidate."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from slatewise.engine.columns import Labels
from slatewise.engine.keys import BufferedTexts, Keys
from slatewise.engine.limits import Budget
from slatewise.engine.policy import MAX_RULES
from slatewise.engine.request import Items, Request
from slatewise.service.wire.columns import CandidateColumns
from slatewise.service.wire.fields import Wire, malformed, text_keys, text_spans
from slatewise_client.model.arguments import Pin
from slatewise_client.model.errors import InvalidInput
from slatewise_client.model.vectors import Dtype, Vectors
from slatewise_client.v1 import rerank_pb2 as pb

MAX_REQUEST_VALUES = 20_000
"""The most `any_of` values that all the conditions of a request may list. Each is checked in Python."""

_CANDIDATES = pb.RerankRequest.CANDIDATES_FIELD_NUMBER
_HISTORY = pb.RerankRequest.HISTORY_FIELD_NUMBER
_DTYPES = {0: Dtype.FLOAT32} | {dtype.value: dtype for dtype in Dtype}


def parse_request(wire: bytes) -> pb.RerankRequest:
    """Parsed here and not by grpcio, which would call a caller's broken message INTERNAL."""
    try:
        return pb.RerankRequest.FromString(wire)
    except DecodeError:
        raise malformed("RerankRequest") from None


def decode_request(message: pb.RerankRequest, columns: CandidateColumns, budget: Budget) -> Request:
    """Everything but the policy. `message` is the parsed `columns.rest`."""
    wire, words, limits = columns.rest, columns.words, budget.limits
    candidates = Items(columns.scores, None, None if words is None else Keys(words, words[:, 0]))
    request = Request(_fill(candidates, message.candidates, columns.data, wire, _CANDIDATES, "candidates"))
    if message.HasField("k"):
        request.k = message.k
    if message.HasField("history") and message.history.ListFields():
        request.history = _history(message.history, wire)
    if message.HasField("query"):
        request.query = _matrix(message.query, message.query.data, "query")
    if intents := message.intents:
        limits.check("intents", len(intents), "max_intents")
        request.intents = dict(sorted(intents.items()))  # A map's order differs between processes.
    if pins := message.pins:
        limits.check("pins", len(pins), "max_pins")
        request.pins = [Pin(pin.id, pin.position, pin.optional) for pin in pins]
    if excluded := message.exclude_ids:
        words = text_keys(wire, 0, pb.RerankRequest.EXCLUDE_IDS_FIELD_NUMBER, len(excluded))
        request.exclude_ids = Keys(words, excluded)
    request.seed = message.seed
    if message.explain:
        request.explain = True
        _share_ids(request.candidates)
        _share_ids(request.history)
    return request


def decode_policy(policy: pb.Policy) -> dict[str, Any]:
    """The fields that are set, as `Policy.override` takes them."""
    fields = _set_fields(policy)
    if (values := _count_any_of(fields)) > MAX_REQUEST_VALUES:
        raise InvalidInput(
            f"any_of: {values} values in all, but a request may list at most {MAX_REQUEST_VALUES}"
        )
    return fields


def _count_any_of(value: Any) -> int:
    """The `any_of` values at every depth, whatever kind of rule holds them."""
    if isinstance(value, dict):
        return sum(len(each) if name == "any_of" else _count_any_of(each) for name, each in value.items())
    return sum(map(_count_any_of, value)) if isinstance(value, list) else 0


def _set_fields(message: Message) -> dict[str, Any]:
    return {field.name: _plain(field, value) for field, value in message.ListFields()}


def _plain(field: FieldDescriptor, value: Any) -> Any:
    if field.message_type is None:
        return value if isinstance(value, str | int | float) else list(value)
    if isinstance(value, Message):
        return _set_fields(value)
    if len(value) > MAX_RULES:  # Refuse before paying to convert them.
        raise InvalidInput(f"{field.name}: {len(value)} entries, but no list may have over {MAX_RULES}")
    return [_set_fields(entry) for entry in value]


def _history(message: pb.Items, wire: bytes) -> Items:
    numbers = message.numeric_ids
    items = Items(ids=Keys.of_numbers(np.asarray(numbers)) if numbers else None)
    return _fill(items, message, message.embeddings.data, wire, _HISTORY, "history")


def _fill(
    items: Items,
    message: pb.Items,
    data: Wire | bytes | None,
    wire: bytes,
    number: int,
    field: str,
) -> Items:
    """Add the other columns to items that have their scores and numeric ids. `data` is the embeddings'."""
    if texts := message.ids:
        if items.ids is not None:
            raise InvalidInput(f"{field}: set ids or numeric_ids, not both")
        items.ids = Keys(text_keys(wire, number, pb.Items.IDS_FIELD_NUMBER, len(texts)), texts)
    if message.HasField("embeddings"):
        items.embeddings = _matrix(message.embeddings, b"" if data is None else data, f"{field}.embeddings")
    if attributes := message.attributes:
        items.attributes = _WireAttributes(attributes, field)
    if message.HasField("similarity_matrix"):
        matrix = message.similarity_matrix
        items.similarity_matrix = _matrix(matrix, matrix.data, f"{field}.similarity_matrix")
    if probabilities := message.success_probabilities:
        items.success_probabilities = np.asarray(probabilities)
    return items


def _matrix(matrix: pb.Matrix, data: Wire | bytes, field: str) -> Vectors | None:
    values, dim = matrix.values, matrix.dim
    dtype = _DTYPES.get(matrix.dtype)
    if dtype is None:
        raise InvalidInput(f"{field}.dtype: {matrix.dtype} is none of {', '.join(pb.Dtype.keys())}")
    if not values:
        return Vectors.from_bytes(data, dim, dtype, field) if dim or len(data) else None
    if len(data):
        raise InvalidInput(f"{field}: set values or data, not both")
    if dtype is not Dtype.FLOAT32:
        raise InvalidInput(f"{field}.values: these are float32; send DTYPE_{dtype.name} as data")
    if dim and len(values) % dim:
        raise InvalidInput(f"{field}.values: {len(values)} numbers are not whole rows of dim {dim}")
    return Vectors.from_bytes(np.asarray(values), dim, dtype, field)


def _share_ids(items: Items | None) -> None:
    """Copy the ids once. Protobuf makes a new string at each access, and every explanation may repeat one."""
    if items is not None and items.ids is not None and not isinstance(items.ids.source, np.ndarray):
        items.ids.source = items.ids.source[:]  # type: ignore[index]


class _WireAttributes(Mapping[str, Labels]):
    """Converts only the attributes that the policy reads."""

    def __init__(self, columns: Mapping[str, pb.Attribute], field: str) -> None:
        self._columns, self._field = columns, field

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._columns))

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, name: str) -> Labels:
        if name not in self._columns:  # Indexing a protobuf map would add the key.
            raise KeyError(name)
        column = self._columns[name]
        values, counts, field = column.values, column.counts or None, f"{self._field}.attributes[{name!r}]"
        if numbers := column.numbers:
            if values:
                raise InvalidInput(f"{field}: set values or numbers, not both")
            return Labels.counted(np.asarray(numbers), counts, field)
        spans = text_spans(column.SerializeToString(), pb.Attribute.VALUES_FIELD_NUMBER, len(values))
        return Labels.counted(Keys.of_spans(*spans, BufferedTexts(spans)), counts, field)
