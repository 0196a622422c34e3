"""From the arguments of `rerank` to the bytes of a `RerankRequest`."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from slatewise_client import wire
from slatewise_client.arguments import History, PolicyFields, Request
from slatewise_client.columns import Ids, as_list, as_long_naturals, as_texts, encode_ids, encode_items
from slatewise_client.errors import InvalidInput, unknown, wrong
from slatewise_client.fields import fill
from slatewise_client.v1.rerank_pb2 import RerankRequest

_ARGUMENTS = frozenset(Request.__annotations__)
_POLICY_FIELDS = frozenset(PolicyFields.__annotations__)
_HISTORY_COLUMNS = frozenset(History.__annotations__)
_SCALARS = frozenset(("k", "policy_name", "experiment_key", "explain"))


class Encoded(NamedTuple):
    """A request, and the ids that its slate must be told in."""

    parts: wire.Parts
    ids: Ids | None


def encode_request(arguments: Mapping[str, Any]) -> Encoded:
    """Raises `InvalidInput` for what the contract cannot carry. The server checks the rest."""
    _check_names(arguments, _ARGUMENTS, "scores", "")
    try:
        ids = None if arguments.get("ids") is None else encode_ids(arguments["ids"], "candidates.ids")
        parts = wire.nested(RerankRequest.CANDIDATES_FIELD_NUMBER, encode_items(arguments, ids, "candidates"))
        parts.append(_settings(arguments).SerializeToString())
        if arguments.get("history") is not None:
            parts += _encode_history(arguments["history"])
        if arguments.get("exclude_ids") is not None:
            parts += _encode_exclusions(arguments["exclude_ids"])
    except UnicodeError as error:
        raise InvalidInput(f"ids, names and values must be valid Unicode: {error}") from None
    return Encoded(parts, ids)


def _check_names(given: Any, valid: frozenset[str], required: str, path: str) -> None:
    if not isinstance(given, (dict, Mapping)):
        raise wrong("request", "a mapping of the arguments of rerank", given)
    if not valid.issuperset(given):
        raise unknown(f"{path}field", next(name for name in given if name not in valid), valid)
    if given.get(required) is None:
        raise InvalidInput(f"{path}{required}: required")


def _settings(arguments: Mapping[str, Any]) -> RerankRequest:
    """Everything but the candidates, the history and the exclusions."""
    request = RerankRequest()
    scalars = {name: arguments[name] for name in _SCALARS.intersection(arguments)}
    if isinstance(k := scalars.get("k"), (int, Integral)) and int(k) >= 2**32:
        scalars["k"] = 2**32 - 1  # either means all
    fill(request, scalars)
    if arguments.get("policy") is not None:
        fill(request.policy, arguments["policy"], "policy.")
        if arguments.get("similarity") is not None:
            request.policy.ClearField("similarity")
    if overrides := _POLICY_FIELDS.intersection(arguments):
        fill(request.policy, {name: arguments[name] for name in overrides})
    if arguments.get("pins") is not None:
        fill(request, {"pins": _pins(arguments["pins"])})
    if arguments.get("intents") is not None:
        request.intents.update(_intents(arguments["intents"]))
    return request


def _encode_history(history: Any) -> wire.Parts:
    columns = history if isinstance(history, Mapping) else {"ids": history}
    _check_names(columns, _HISTORY_COLUMNS, "ids", "history.")
    ids = encode_ids(columns["ids"], "history.ids")
    parts = encode_items(columns, ids, "history")
    return wire.nested(RerankRequest.HISTORY_FIELD_NUMBER, parts) if ids.size else []


def _encode_exclusions(ids: Any) -> wire.Parts:
    if (numbers := as_long_naturals(ids)) is not None:
        return wire.decimals(RerankRequest.EXCLUDE_IDS_FIELD_NUMBER, numbers)
    texts = as_texts(as_list(ids, "exclude_ids"), "exclude_ids")
    return [RerankRequest(exclude_ids=texts).SerializeToString()]


def _pins(pins: Any) -> list[Any]:
    entries = pins.items() if isinstance(pins, Mapping) else as_list(pins, "pins")
    return [
        {"id": pin[0], "position": pin[1]} if isinstance(pin, list | tuple) and len(pin) == 2 else pin
        for pin in entries
    ]


def _intents(intents: Any) -> dict[str, float]:
    if not hasattr(intents, "items"):
        raise wrong("intents", "a mapping of values to likelihoods", intents)
    intents = dict(intents.items())
    by_text: dict[str, float] = {}
    for text, (value, likelihood) in zip(as_texts(list(intents), "intents"), intents.items(), strict=True):
        if not isinstance(likelihood, float | Real):
            raise wrong(f"intents[{value!r}]", "a number", likelihood)
        try:
            by_text[text] = by_text.get(text, 0.0) + float(likelihood)  # 7 and "7" are one value
        except OverflowError:
            raise wrong(f"intents[{value!r}]", "in the range of a float", likelihood) from None
    return by_text
