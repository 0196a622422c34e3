"""The slate that a client makes by itself while the server cannot: score order, under the hard rules."""

import bisect
import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from itertools import islice

import numpy as np

from slatewise_client.model.errors import InvalidInput, TransientError, must_be, quoted
from slatewise_client.model.slate import Slate
from slatewise_client.model.values import spelling
from slatewise_client.request import EncodedRequest
from slatewise_client.response import decode_slate
from slatewise_client.v1 import rerank_pb2 as pb

CappedValues = frozenset[tuple[int, str]]
"""The values of one item that caps count, each with the index of its cap."""

# By dtype: the integer type of a component, and its exponent's bits, which NaN and infinity set in full.
_EXPONENTS = {
    pb.DTYPE_FLOAT32: ("<u4", 0x7F800000),
    pb.DTYPE_FLOAT16: ("<u2", 0x7C00),
    pb.DTYPE_BFLOAT16: ("<u2", 0x7F80),
}


class Fallback:
    """Remembers the hard rules of the server's policies, and keeps them when the server is away."""

    def __init__(self) -> None:
        self._known: dict[str, pb.HardRules] = {}

    def learn(self, policy_name: str, rules: pb.HardRules) -> None:
        """Note what a response said of a policy or an experiment."""
        self._known[policy_name or "default"] = rules

    def slate(self, encoded: EncodedRequest, error: TransientError, taken: Collection[str] = ()) -> Slate:
        """The best-scored candidates that the rules allow, other than the ids `taken` by the rest of a batch.

        Raises an error like `error` if the slate might hold a banned item.
        """
        request = pb.RerankRequest.FromString(b"".join(encoded.parts))
        _check_request(request)
        rules = self._rules(request, error)
        indices = _select(request, rules, taken)
        response = pb.RerankResponse(
            indices=indices,
            scores=[request.candidates.scores[index] for index in indices],
            gains=[0.0] * len(indices),
            measures=pb.Measures(relevance_retained=1, overlap=1),
            applied=pb.Applied(relevance_weight=1),
        )
        slate = decode_slate(response, encoded)
        slate.fallback_error = error
        return slate

    def _rules(self, request: pb.RerankRequest, error: TransientError) -> pb.HardRules:
        """The named policy's hard rules and the request's own, less the caps whose column is not at hand."""
        name = request.policy_name or "default"
        # A server that lacks its catalog says when a hard rule is the reason for giving no slate.
        if name not in self._known and (request.policy_name or "for a hard rule" in error.message):
            raise _refusal(error, f"no server has told this client the hard rules of {quoted(name)}")
        named = self._known.get(name, pb.HardRules())
        rules = pb.HardRules()
        rules.CopyFrom(named)
        rules.DiscardUnknownFields()
        if rules.ByteSize() != named.ByteSize():
            raise _refusal(error, f"{quoted(name)} has a hard rule that only a newer client can keep")
        if request.policy.HasField("min_score"):
            rules.min_score = request.policy.min_score
        del rules.caps[:]
        for cap in (*named.caps, *(cap for cap in request.policy.caps if not cap.soft)):
            if cap.attribute in request.candidates.attributes:
                rules.caps.append(cap)
            elif cap.max_count == 0:
                raise _refusal(error, f"a ban reads {quoted(cap.attribute)}, which is not in the call")
        return rules


def _refusal(error: TransientError, reason: str) -> TransientError:
    refusal = type(error)(f"{error}; there is no fallback, because {reason}")
    refusal.code = error.code
    return refusal


class _CapLedger:
    """Where each capped value has been placed. The slate's slots count from 0, and history lies below 0."""

    def __init__(self, caps: Iterable[pb.Cap]) -> None:
        self._limits = [(cap.max_count, cap.window or math.inf) for cap in caps]
        self._slots: defaultdict[tuple[int, str], list[int]] = defaultdict(list)

    def allows(self, values: CappedValues, slot: int) -> bool:
        """Whether no window around `slot` would hold too many items with one of these values."""
        for cap, value in values:
            max_count, window = self._limits[cap]
            slots = sorted([*self._slots[cap, value], slot])
            # Each pair is the first and the last of one item too many.
            for first, last in zip(slots, slots[max_count:], strict=False):
                if first <= slot <= last and last - first < window:
                    return False
        return True

    def add(self, values: CappedValues, slot: int) -> None:
        for cap, value in values:
            if slot >= 0 or self._limits[cap][1] < math.inf:  # Only a window reaches into the history.
                self._slots[cap, value].append(slot)

    def remove(self, values: CappedValues, slot: int) -> None:
        for key in values:
            self._slots[key].remove(slot)


def _select(request: pb.RerankRequest, rules: pb.HardRules, taken: Collection[str]) -> list[int]:
    """Place the pins, then give each other slot to the best-scored candidate that the caps allow there."""
    scores = np.array(request.candidates.scores)
    ids = _ids(request.candidates) or [str(index) for index in range(len(scores))]
    ranked: dict[str, int] = {}  # Each id's best-scored copy, best first.
    for index in np.argsort(-scores, kind="stable").tolist():
        ranked.setdefault(ids[index], index)
    values = _capped_values(request.candidates, len(scores), rules.caps)
    ledger = _ledger_of_history(request, rules.caps, {item: values[index] for item, index in ranked.items()})

    left_out = {*request.exclude_ids, *_ids(request.history), *taken}
    eligible = {
        item: index for item, index in ranked.items() if item not in left_out and scores[index] > -np.inf
    }
    pinned = _take_pinned(request, eligible)
    min_score = rules.min_score if rules.HasField("min_score") else -np.inf
    others = [index for index in eligible.values() if scores[index] >= min_score]
    length = min(request.k if request.HasField("k") else len(scores), len(pinned) + len(others))

    pins: dict[int, int] = {}
    for number, (wanted, index) in enumerate(pinned):
        slot = min(wanted, length - len(pinned) + number)  # A pin beyond the slate's end moves up.
        if ledger.allows(values[index], slot):
            ledger.add(values[index], slot)
            pins[slot] = index
        elif slot == wanted:
            raise InvalidInput(f"pins: {quoted(ids[index])} breaks a hard cap")

    queue = _CandidateQueue(others, values)
    slate: list[int] = []
    for slot in range(length):
        pick = pins.pop(slot) if slot in pins else queue.place_best(ledger, slot)
        if pick is None:
            pick = _move_pin_up(pins, values, ledger, slot)
        if pick is None:
            break
        slate.append(pick)
    return slate


def _move_pin_up(
    pins: dict[int, int], values: list[CappedValues], ledger: _CapLedger, slot: int
) -> int | None:
    """Give a slot that no other candidate fits to the next pin that does."""
    for later, index in pins.items():
        ledger.remove(values[index], later)
        if ledger.allows(values[index], slot):
            ledger.add(values[index], slot)
            return pins.pop(later)
        ledger.add(values[index], later)
    return None


def _take_pinned(request: pb.RerankRequest, eligible: dict[str, int]) -> list[tuple[int, int]]:
    """Remove the pinned candidates from `eligible`. Returns each one's slot and index, in slot order."""
    pinned: dict[int, int] = {}
    for pin in request.pins:
        if pin.id not in eligible:
            raise InvalidInput(f"pins: {quoted(pin.id)} is not a candidate, is left out, or is pinned twice")
        if pin.position - 1 in pinned or (request.HasField("k") and pin.position > request.k):
            raise InvalidInput(f"pins: {quoted(pin.id)} has a position that is taken or beyond k")
        pinned[pin.position - 1] = eligible.pop(pin.id)
    return sorted(pinned.items())


class _CandidateQueue:
    """Candidates in score order. Those with equal capped values share a queue, and so one check."""

    def __init__(self, ranked: list[int], values: list[CappedValues]) -> None:
        self._ranked, self._values = ranked, values
        self._queues: defaultdict[CappedValues, deque[int]] = defaultdict(deque)
        for rank, index in enumerate(ranked):
            self._queues[values[index]].append(rank)
        self._heads = sorted(queue.popleft() for queue in self._queues.values())

    def place_best(self, ledger: _CapLedger, slot: int) -> int | None:
        """Take the best candidate that the caps allow in `slot`, and enter it in the ledger."""
        for position, rank in enumerate(self._heads):
            values = self._values[self._ranked[rank]]
            if ledger.allows(values, slot):
                ledger.add(values, slot)
                del self._heads[position]
                if self._queues[values]:
                    bisect.insort(self._heads, self._queues[values].popleft())
                return self._ranked[rank]
        return None


def _ledger_of_history(
    request: pb.RerankRequest, caps: Collection[pb.Cap], of_candidates: dict[str, CappedValues]
) -> _CapLedger:
    """History has its own columns' values, or else those of the candidate with the same id."""
    ledger, ids = _CapLedger(caps), _ids(request.history)
    own = _capped_values(request.history, len(ids), caps)
    borrowed = {index for index, cap in enumerate(caps) if cap.attribute not in request.history.attributes}
    for slot, (item, values) in enumerate(zip(ids, own, strict=True), -len(ids)):
        ledger.add(values | {key for key in of_candidates.get(item, ()) if key[0] in borrowed}, slot)
    return ledger


def _capped_values(items: pb.Items, count: int, caps: Iterable[pb.Cap]) -> list[CappedValues]:
    capped: list[list[tuple[int, str]]] = [[] for _ in range(count)]
    for index, cap in enumerate(caps):
        if cap.attribute in items.attributes:
            column, only = items.attributes[cap.attribute], spelling(cap.value)
            spellings = {value: spelling(value) for value in set(column.values)}
            values = map(spellings.__getitem__, column.values)
            for own, size in zip(capped, column.counts or [1] * count, strict=True):
                own += [(index, value) for value in islice(values, size) if value and only in ("", value)]
    return list(map(frozenset, capped))


def _ids(items: pb.Items) -> list[str]:
    return [*items.ids, *map(str, items.numeric_ids)]


def _check_request(request: pb.RerankRequest) -> None:
    """Refuse what any server would, whatever its config, so that an outage does not hide a caller's bug."""
    candidates = request.candidates
    scores = np.array(candidates.scores)
    (bad,) = np.nonzero(np.isnan(scores) | (scores == np.inf))
    if len(bad):
        raise InvalidInput(f"scores: item {bad[0]} has {scores[bad[0]]}; they must be finite")
    matrices = {
        "embeddings": candidates.embeddings,
        "similarity_matrix": candidates.similarity_matrix,
        "history.embeddings": request.history.embeddings,
    }
    for field, matrix in matrices.items():
        if matrix.dtype in _EXPONENTS:
            word, exponent = _EXPONENTS[matrix.dtype]
            if np.any(np.frombuffer(matrix.data, word) & exponent == exponent):
                raise InvalidInput(f"{field}: must be finite, but holds NaN or infinity")
    if not 0 <= request.policy.relevance_weight <= 1:
        raise must_be("relevance_weight", "a number in [0, 1]", request.policy.relevance_weight)
    for index, cap in enumerate(request.policy.caps):
        if not (cap.attribute and cap.HasField("max_count") and (cap.max_count or cap.value)):
            raise InvalidInput(f"caps[{index}]: needs an attribute, a max_count and, to ban, a value")
    if candidates.scores and not (candidates.ids or candidates.numeric_ids):
        for given, _ in request.ListFields():
            if given.name in ("exclude_ids", "history", "pins"):
                raise InvalidInput(f"{given.name}: needs the candidates to have ids")
