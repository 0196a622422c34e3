"""Each RPC without its I/O: what to send, and what to make of the outcome."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeVar

import grpc
import numpy as np

from slatewise_client import wire
from slatewise_client.errors import InvalidInput, SlatewiseError, TransientError, error_of
from slatewise_client.fallback import ids_as_text, score_order
from slatewise_client.request import Encoded, encode_request
from slatewise_client.slate import Slate
from slatewise_client.v1 import rerank_pb2 as pb

T_co = TypeVar("T_co", covariant=True)

_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Call(Protocol[T_co]):
    """One RPC."""

    method: str
    payload: bytes
    has_fallback: bool

    def answered(self, reply: bytes) -> T_co:
        """The result, from the server's reply."""

    def failed(self, error: SlatewiseError) -> T_co:
        """The result when there is no reply. Raises `error` if there is none."""


class Rerank:
    """One slate."""

    method = "Rerank"

    def __init__(self, arguments: Mapping[str, Any], fallback: bool) -> None:
        self._request = encode_request(arguments)
        self.has_fallback = fallback
        self.payload = b"".join(self._request.parts)

    def answered(self, reply: bytes) -> Slate:
        return Slate(pb.RerankResponse.FromString(reply), self._request.ids)

    def failed(self, error: SlatewiseError) -> Slate:
        if self.has_fallback and isinstance(error, TransientError):
            return score_order(self._request, error)
        raise error


class BatchRerank:
    """Several slates. A request that cannot be encoded keeps its place, as an error, and is not sent."""

    method = "BatchRerank"

    def __init__(self, requests: Iterable[Mapping[str, Any]], distinct: bool, fallback: bool) -> None:
        self._requests = [_encoded_or_error(arguments, distinct) for arguments in requests]
        self._distinct = distinct
        self.has_fallback = fallback
        parts = [pb.BatchRerankRequest(distinct=bool(distinct)).SerializeToString()]
        for request in self._requests:
            if isinstance(request, Encoded):
                parts += wire.nested(pb.BatchRerankRequest.REQUESTS_FIELD_NUMBER, request.parts)
        self.payload = b"".join(parts)

    def answered(self, reply: bytes) -> list[Slate | SlatewiseError]:
        sent = iter(pb.BatchRerankResponse.FromString(reply).results)
        results = [
            _result(next(sent), each) if isinstance(each, Encoded) else each for each in self._requests
        ]
        return self._with_fallbacks(results) if self.has_fallback else results

    def failed(self, error: SlatewiseError) -> list[Slate | SlatewiseError]:
        if self.has_fallback and isinstance(error, TransientError):
            return self._with_fallbacks(
                [error if isinstance(each, Encoded) else each for each in self._requests]
            )
        raise error

    def _with_fallbacks(self, results: list[Slate | SlatewiseError]) -> list[Slate | SlatewiseError]:
        """In a distinct batch a fallback also avoids later slates, which the server chose without it."""
        if not any(isinstance(result, TransientError) for result in results):
            return results
        shown = {name for result in results for name in self._shown_by(result)}
        for index, (request, result) in enumerate(zip(self._requests, results, strict=True)):
            if isinstance(request, Encoded) and isinstance(result, TransientError):
                try:
                    results[index] = score_order(request, result, shown)
                except InvalidInput as refusal:
                    results[index] = refusal
                shown.update(self._shown_by(results[index]))
        return results

    def _shown_by(self, result: Slate | SlatewiseError) -> list[str]:
        return ids_as_text(result.response) if self._distinct and isinstance(result, Slate) else []


class Describe:
    """What a server offers."""

    method = "Describe"
    payload = b""
    has_fallback = False

    def answered(self, reply: bytes) -> pb.DescribeResponse:
        return pb.DescribeResponse.FromString(reply)

    def failed(self, error: SlatewiseError) -> pb.DescribeResponse:
        raise error


def _encoded_or_error(arguments: Mapping[str, Any], distinct: bool) -> Encoded | InvalidInput:
    try:
        request = encode_request(arguments)
    except InvalidInput as error:
        return error
    if distinct and request.ids is None and np.size(arguments["scores"]):
        return InvalidInput("distinct: needs candidate ids")
    return request


def _result(result: pb.BatchResult, request: Encoded) -> Slate | SlatewiseError:
    if result.HasField("error"):
        return error_of(_STATUS_CODES[result.error.code], result.error.message)
    return Slate(result.response, request.ids)
