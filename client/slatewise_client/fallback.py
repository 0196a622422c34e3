"""The slate that a client makes by itself while the server cannot: score order, under the hard rules."""

import bisect
import math
from collections import defaultdict, deque
from collections.abc import Collection
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from slatewise_client.conditions import Columns, check_conditions, meeting, read_columns
from slatewise_client.model.errors import InvalidInput, TransientError, must_be, quoted
from slatewise_client.model.slate import Slate
from slatewise_client.model.values import spelling
from slatewise_client.request import EncodedRequest
from slatewise_client.response import decode_slate
from slatewise_client.v1 import rerank_pb2 as pb

Groups = frozenset[tuple[int, str]]
"""One item's groups. Each is a rule's index, among the caps and then the slots, and a value.

The value is empty for the one group of a rule with conditions.
"""

# The lists of a policy that a fallback keeps or may ignore. Any other might hold a hard rule.
_KNOWN_LISTS = {"caps", "filters", "slots", "quotas", "boosts", "repeat_penalties", "similarity"}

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
        if request.HasField("query"):
            raise _refusal(error, "only the server can score candidates by a query")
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
        """The named policy's hard rules and the request's own, less the plain caps that it cannot check."""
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
        if unkept := [*named.undescribed, *_unknown_lists(named), *_unknown_lists(request.policy)]:
            raise _refusal(error, f"only the server can keep the rules in {quoted(unkept[0])}")
        if request.policy.HasField("min_score"):
            rules.min_score = request.policy.min_score
        if request.policy.HasField("lower_is_better"):
            rules.lower_is_better = request.policy.lower_is_better
        if rules.lower_is_better and rules.HasField("min_score"):
            raise InvalidInput("min_score: would keep the worst items, since lower_is_better is set")
        rules.filters.extend(request.policy.filters)
        rules.slots.extend(
            slot for slot in request.policy.slots if slot.exclusive or not slot.HasField("exclusive")
        )
        del rules.caps[:]
        for cap in (*named.caps, *(cap for cap in request.policy.caps if not cap.soft)):
            if cap.when or cap.attribute in request.candidates.attributes:
                rules.caps.append(cap)
            elif cap.max_count == 0:
                raise _refusal(error, f"a ban reads {quoted(cap.attribute)}, which is not in the call")
        for attribute in _attributes(rules):
            if attribute not in request.candidates.attributes:
                raise _refusal(error, f"a hard rule reads {quoted(attribute)}, which is not in the call")
        return rules


def _unknown_lists(rules: pb.HardRules | pb.Policy) -> list[str]:
    lists = (field.name for field, _ in rules.ListFields() if field.message_type)
    return [name for name in lists if name not in _KNOWN_LISTS]


def _attributes(rules: pb.HardRules) -> list[str]:
    conditions = [*rules.filters]
    for when in (*(cap.when for cap in rules.caps), *(slot.when for slot in rules.slots)):
        conditions += when
    names = [each.attribute for each in conditions] + [cap.attribute for cap in rules.caps if not cap.when]
    return list(dict.fromkeys(names))


def _refusal(error: TransientError, reason: str) -> TransientError:
    refusal = type(error)(f"{error}; there is no fallback, because {reason}")
    refusal.code = error.code
    return refusal


class _Ledger:
    """Where each group's items have been placed. The slate's slots count from 0, and history lies below 0."""

    def __init__(self, rules: pb.HardRules) -> None:
        self._limits = {
            index: (cap.max_count, cap.window or math.inf) for index, cap in enumerate(rules.caps)
        }
        self._exclusive = dict(enumerate(rules.slots, len(rules.caps)))
        self._slots: defaultdict[tuple[int, str], list[int]] = defaultdict(list)

    def reserved_for(self, slot: int) -> Groups:
        """The groups that a rule gives this slot to."""
        return frozenset((index, "") for index, rule in self._exclusive.items() if _owns(rule, slot + 1))

    def allows(self, groups: Groups, slot: int) -> bool:
        """Whether the groups may be in `slot`, and no window around it would hold too many of one."""
        for rule, value in groups:
            if rule in self._exclusive:
                if not _owns(self._exclusive[rule], slot + 1):
                    return False
                continue
            max_count, window = self._limits[rule]
            slots = sorted([*self._slots[rule, value], slot])
            # Each pair is the first and the last of one item too many.
            for first, last in zip(slots, slots[max_count:], strict=False):
                if first <= slot <= last and last - first < window:
                    return False
        return True

    def add(self, groups: Groups, slot: int) -> None:
        for rule, value in groups:
            # Only a window reaches into the history.
            if slot >= 0 or (rule in self._limits and self._limits[rule][1] < math.inf):
                self._slots[rule, value].append(slot)

    def remove(self, groups: Groups, slot: int) -> None:
        for group in groups:
            self._slots[group].remove(slot)


def _owns(rule: pb.Slot, position: int) -> bool:
    if not rule.every:
        return position in rule.positions
    return any(position >= first and (position - first) % rule.every == 0 for first in rule.positions)


def _select(request: pb.RerankRequest, rules: pb.HardRules, taken: Collection[str]) -> list[int]:
    """Place the pins, then give each other slot to the best-scored candidate that the rules allow there."""
    scores = _merits(request, rules.lower_is_better)
    ids = _ids(request.candidates) or [str(index) for index in range(len(scores))]
    ranked: dict[str, int] = {}  # Each id's best-scored copy, best first.
    for index in np.argsort(-scores, kind="stable").tolist():
        ranked.setdefault(ids[index], index)
    columns = read_columns(request.candidates, _attributes(rules))
    groups, passes = _groups(rules, columns, len(scores)), meeting(rules.filters, columns, len(scores))
    ledger = _ledger_of_history(request, rules, columns, ranked)

    left_out = {*request.exclude_ids, *_ids(request.history), *taken}
    eligible = {
        item: index for item, index in ranked.items() if item not in left_out and scores[index] > -np.inf
    }
    pinned = _take_pinned(request, eligible, passes)
    min_score = rules.min_score if rules.HasField("min_score") else -np.inf
    others = [index for index in eligible.values() if passes[index] and scores[index] >= min_score]
    length = min(request.k if request.HasField("k") else len(scores), len(pinned) + len(others))

    # Optional pins come last, and one that a rule refuses becomes an ordinary candidate.
    pins: dict[int, int] = {}
    for number, (pin, index) in sorted(enumerate(pinned), key=lambda each: each[1][0].optional):
        slot = min(pin.position - 1, length - len(pinned) + number)  # A pin beyond the slate's end moves up.
        if ledger.allows(groups[index], slot):
            ledger.add(groups[index], slot)
            pins[slot] = index
        elif pin.optional and scores[index] >= min_score:
            others.append(index)
        elif slot == pin.position - 1 and not pin.optional:
            raise InvalidInput(f"pins: {quoted(pin.id)} breaks a hard cap or an exclusive slot")

    queue = _CandidateQueue(sorted(others, key=lambda index: (-scores[index], index)), groups)
    slate: list[int] = []
    for slot in range(length):
        pick = pins.pop(slot) if slot in pins else queue.place_best(ledger, slot)
        if pick is None:
            pick = _move_pin_up(pins, groups, ledger, slot)
        if pick is None:
            break
        slate.append(pick)
    return slate


def _move_pin_up(pins: dict[int, int], groups: list[Groups], ledger: _Ledger, slot: int) -> int | None:
    """Give a slot that no other candidate fits to the next pin that does."""
    for later, index in sorted(pins.items()):
        ledger.remove(groups[index], later)
        if ledger.allows(groups[index], slot):
            ledger.add(groups[index], slot)
            return pins.pop(later)
        ledger.add(groups[index], later)
    return None


def _take_pinned(
    request: pb.RerankRequest, eligible: dict[str, int], passes: list[bool]
) -> list[tuple[pb.Pin, int]]:
    """Remove the pinned candidates from `eligible`. Returns each pin and its candidate, in slot order."""
    pinned: dict[str, tuple[pb.Pin, int]] = {}
    positions = set()
    for pin in sorted(request.pins, key=lambda pin: pin.position):
        beyond_k = request.HasField("k") and pin.position > request.k
        if beyond_k and pin.optional:
            continue
        if beyond_k or pin.position in positions:
            raise InvalidInput(f"pins: {quoted(pin.id)} has a position that is taken or beyond k")
        positions.add(pin.position)
        if pin.id in eligible and (pin.optional or passes[eligible[pin.id]]):
            pinned[pin.id] = pin, eligible.pop(pin.id)
        elif pin.id in pinned or not pin.optional:
            raise InvalidInput(f"pins: {quoted(pin.id)} is not a candidate, is left out, or is pinned twice")
    return [(pin, index) for pin, index in pinned.values() if passes[index]]


class _CandidateQueue:
    """Candidates in score order. Those in the same groups share a queue, and so one check."""

    def __init__(self, ranked: list[int], groups: list[Groups]) -> None:
        self._ranked, self._groups = ranked, groups
        self._queues: defaultdict[Groups, deque[int]] = defaultdict(deque)
        for rank, index in enumerate(ranked):
            self._queues[groups[index]].append(rank)
        self._heads = sorted(queue.popleft() for queue in self._queues.values())

    def place_best(self, ledger: _Ledger, slot: int) -> int | None:
        """Take the best candidate that the rules allow in `slot`, and enter it in the ledger.

        A reserved slot that none of its own items fits goes to any item.
        """
        for wanted in dict.fromkeys((ledger.reserved_for(slot), frozenset())):
            for position, rank in enumerate(self._heads):
                groups = self._groups[self._ranked[rank]]
                if wanted <= groups and ledger.allows(groups, slot):
                    ledger.add(groups, slot)
                    del self._heads[position]
                    if self._queues[groups]:
                        bisect.insort(self._heads, self._queues[groups].popleft())
                    return self._ranked[rank]
        return None


def _ledger_of_history(
    request: pb.RerankRequest, rules: pb.HardRules, of_candidates: Columns, candidates: dict[str, int]
) -> _Ledger:
    """History has its own columns' values, or else those of the candidate with the same id."""
    ledger, ids = _Ledger(rules), _ids(request.history)
    borrowed = {
        name: [column[candidates[item]] if item in candidates else [] for item in ids]
        for name, column in of_candidates.items()
    }
    columns = borrowed | read_columns(request.history, of_candidates)
    for slot, groups in enumerate(_groups(rules, columns, len(ids)), -len(ids)):
        ledger.add(groups, slot)
    return ledger


def _groups(rules: pb.HardRules, columns: Columns, count: int) -> list[Groups]:
    groups: list[list[tuple[int, str]]] = [[] for _ in range(count)]
    for index, when in enumerate([cap.when for cap in rules.caps] + [slot.when for slot in rules.slots]):
        if when:
            for own in compress(groups, meeting(when, columns, count)):
                own.append((index, ""))
        else:
            only = spelling(rules.caps[index].value)
            for own, values in zip(groups, columns[rules.caps[index].attribute], strict=True):
                own += [(index, value) for value in values if only in ("", value)]
    return list(map(frozenset, groups))


def _merits(request: pb.RerankRequest, lower_is_better: bool) -> NDArray[np.float64]:
    """The scores, turned so that higher is better."""
    scores = np.array(request.candidates.scores)
    merits = -scores if lower_is_better else scores
    (bad,) = np.nonzero(np.isnan(merits) | (merits == np.inf))
    if len(bad):
        raise InvalidInput(f"scores: item {bad[0]} has {scores[bad[0]]}; they must be finite")
    return merits


def _ids(items: pb.Items) -> list[str]:
    return [*items.ids, *map(str, items.numeric_ids)]


def _check_request(request: pb.RerankRequest) -> None:
    """Refuse what any server would, whatever its config, so that an outage does not hide a caller's bug."""
    candidates = request.candidates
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
    _check_policy(request.policy)
    if request.policy.temperature and not request.seed:
        raise InvalidInput("seed: required when temperature is above 0")
    if candidates.scores and not (candidates.ids or candidates.numeric_ids):
        for given, _ in request.ListFields():
            if given.name in ("exclude_ids", "history", "pins"):
                raise InvalidInput(f"{given.name}: needs the candidates to have ids")


def _check_policy(policy: pb.Policy) -> None:
    if not 0 <= policy.relevance_weight <= 1:
        raise must_be("relevance_weight", "a number in [0, 1]", policy.relevance_weight)
    for index, cap in enumerate(policy.caps):
        names_items = cap.when or (cap.attribute and (cap.max_count or cap.value))
        if not (names_items and cap.HasField("max_count")):
            raise InvalidInput(
                f"caps[{index}]: needs a max_count, and `when` or an attribute and, to ban, a value"
            )
        check_conditions(f"caps[{index}]", cap.when)
    for index, condition in enumerate(policy.filters):
        check_conditions(f"filters[{index}]", [condition])
    for index, slot in enumerate(policy.slots):
        if not (slot.when and slot.positions):
            raise InvalidInput(f"slots[{index}]: needs `when` and positions")
        check_conditions(f"slots[{index}]", slot.when)
