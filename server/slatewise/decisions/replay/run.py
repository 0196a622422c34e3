"""Runs each logged request under the old policy and the new one, and adds up the differences.

With a config, both are run, so that the catalog and the release are the same on both sides. Without one,
the slate as served is compared with what its own policy makes now.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from slatewise.decisions.reading import Decision, shown_ids
from slatewise.decisions.replay.barring import barred_by_rule
from slatewise.decisions.replay.shares import ValueShares
from slatewise.decisions.replay.totals import Outcome, PolicyTotals, rescaled_by_config, rescaled_by_release
from slatewise.decisions.rerun import Rerun, Rerunner
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise_client.model.errors import SlatewiseError, Unavailable
from slatewise_client.v1 import rerank_pb2 as pb

MOST_REASONS = 20
"""For each policy. A reason may quote an item, so there is no end to them."""

TOLERATED_SHARE, TOLERATED_COUNT = 0.05, 3
"""So many of a policy's requests may go unchecked or come out empty, as when a pinned item sells out."""

_MISSING = (pb.NOTE_CODE_EMBEDDINGS_MISSING, pb.NOTE_CODE_ATTRIBUTES_MISSING)


class Reason(NamedTuple):
    """Why some of a logged policy's requests were not compared, or came out empty."""

    policy: str
    text: str


class Reasons:
    """Counts requests by reason, and keeps the name of each reason's first."""

    def __init__(self) -> None:
        self.counts = Counter[Reason]()
        self.first_request: dict[Reason, str] = {}
        self.by_policy = Counter[str]()

    def add(self, policy: str, text: str, request: str) -> None:
        """Count one request."""
        reason = Reason(policy, text)
        if reason not in self.counts and sum(each.policy == policy for each in self.counts) >= MOST_REASONS:
            reason = Reason(policy, "other reasons")
        self.counts[reason] += 1
        self.first_request.setdefault(reason, request)
        self.by_policy[policy] += 1

    def __len__(self) -> int:
        return self.by_policy.total()


class Example(NamedTuple):
    """A slate that changes."""

    request: str
    policies: "PolicyPair"
    before: list[str]
    after: list[str]
    barred_by: list[list[str]]
    """For each new pick, the old rules that would bar it."""


class PolicyPair(NamedTuple):
    """The policy that served a request, and the one that would. They differ if its user changes arms."""

    before: str
    after: str


class Replay:
    """Totals over a log, which take the same memory for any number of requests."""

    def __init__(
        self, decisions: Iterable[Decision], rerunner: Rerunner, examples: int, by: Sequence[str] = ()
    ) -> None:
        self.config = rerunner.config
        self.requests = Counter[str]()
        """By the policy that served them."""
        self.refused = Reasons()
        """Those that only the new side refuses."""
        self.unchecked = Reasons()
        """Those that say nothing of the change."""
        self.no_longer_refused = Reasons()
        self.emptied = Reasons()
        """Those that were served with items, and would get none."""
        self.policies = defaultdict[PolicyPair, PolicyTotals](PolicyTotals)
        self.shares = [ValueShares(attribute) for attribute in dict.fromkeys(by)]
        self.reached: set[str] = set()
        """The config's policies that got a request."""
        self.versions = defaultdict[str, set[str]](set)
        """Of each logged policy."""
        self.reordered = self.with_other_items = self.with_other_catalog = 0
        self.empty_before = self.empty_after = self.with_barred_picks = 0
        self._rerunner, self._most_examples = rerunner, examples
        self._examples: list[tuple[tuple[int, ...], Example]] = []  # A heap, with the smallest change first.
        for decision in decisions:
            self._replay(decision)
        for shares in self.shares:
            shares.require_supplied()

    @property
    def compared(self) -> int:
        """Requests with a slate on both sides."""
        return sum(totals.slates for totals in self.policies.values())

    @property
    def changed(self) -> int:
        """Slates with other items, or in another order."""
        return self.reordered + self.with_other_items

    @property
    def examples(self) -> list[Example]:
        """The largest changes: by barred picks, then by items lost or gained, then by slots that differ."""
        return [example for _, example in sorted(self._examples, reverse=True)]

    @property
    def unchecked_policies(self) -> list[str]:
        """Those with too many requests that could not be checked."""
        return self._with_many(self.unchecked)

    @property
    def emptied_policies(self) -> list[str]:
        """Those with too many slates that would be newly empty."""
        return self._with_many(self.emptied)

    @property
    def passed(self) -> bool:
        """Whether the change may ship, as far as a replay can tell."""
        return bool(self.requests) and not (self.refused or self.unchecked_policies or self.emptied_policies)

    def _with_many(self, reasons: Reasons) -> list[str]:
        """A policy with few requests has many if they are all that it has."""
        return [
            name
            for name, total in self.requests.items()
            if reasons.by_policy[name] > min(max(TOLERATED_SHARE * total, TOLERATED_COUNT), total - 1)
        ]

    def _replay(self, decision: Decision) -> None:
        served = decision.answered
        name = served.applied.policy
        self.requests[name] += 1
        self.versions[name].add(served.applied.config_version)
        try:
            new = self._rerunner.current(decision)
        except SlatewiseError as error:  # The config has no such policy, or the request is past its limits.
            self.refused.add(name, _refusal(error), decision.name)
            return
        pair = PolicyPair(name, new.route.name if self.config else name)
        self.reached.add(pair.after)
        after = _attempt(new)
        old, before = self._old_side(decision, new, after) if self.config else (new, served)
        if isinstance(after, str) and isinstance(before, str):
            self.unchecked.add(name, f"the old policy is refused too: {before}", decision.name)
        elif isinstance(after, str):
            self.refused.add(name, after, decision.name)
        elif isinstance(before, str):
            self.no_longer_refused.add(name, before, decision.name)
        elif _is_another_catalog(old, served, before if self.config else after):
            self.unchecked.add(name, "the catalog has none of the items that were served", decision.name)
        else:
            self._compare(decision.name, pair, old, before, new, after)
            if served.indices and not after.indices:
                cause = "the config" if self.config and before.indices else "today's catalog"
                self.emptied.add(name, f"{cause} leaves no candidate", decision.name)

    def _old_side(
        self, decision: Decision, new: Rerun, after: pb.RerankResponse | str
    ) -> tuple[Rerun, pb.RerankResponse | str]:
        try:
            old = self._rerunner.logged(decision, new.route.policy.catalog)
        except SlatewiseError as error:  # This release refuses the policy itself.
            return new, _refusal(error)
        is_same = (old.route.policy, old.route.catalog, old.limits) == (
            new.route.policy,
            new.route.catalog,
            new.limits,
        )
        return old, after if is_same else _attempt(old)

    def _compare(
        self,
        request: str,
        pair: PolicyPair,
        old: Rerun,
        before: pb.RerankResponse,
        new: Rerun,
        after: pb.RerankResponse,
    ) -> None:
        is_changed = before.indices != after.indices
        barred = dict(barred_by_rule(old, new, after)) if is_changed else {}
        self.policies[pair].add(
            Outcome(before, old.route.named_policy), Outcome(after, new.route.named_policy), barred
        )
        self.policies[pair].rescaled |= (
            rescaled_by_config(old.route.policy, new.route.policy)
            if self.config
            else rescaled_by_release(old.route.policy)
        )
        for shares in self.shares:
            shares.add(old, before, new, after)
        self.empty_before += not before.indices
        self.empty_after += not after.indices
        self.with_barred_picks += bool(barred)
        self.with_other_catalog += before.applied.catalog_version != after.applied.catalog_version
        if not is_changed:
            return
        other_items = len(set(before.indices) ^ set(after.indices))
        self.with_other_items += other_items > 0
        self.reordered += other_items == 0
        barred_by = [[rule for rule in barred if slot in barred[rule]] for slot in range(len(after.indices))]
        moved = sum(first != second for first, second in zip(before.indices, after.indices, strict=False))
        size = (sum(map(bool, barred_by)), other_items, moved, -self.changed)  # The earliest wins a tie.
        example = Example(request, pair, shown_ids(before), shown_ids(after), barred_by)
        heapq.heappush(self._examples, (size, example))
        if len(self._examples) > self._most_examples:
            heapq.heappop(self._examples)


def _attempt(rerun: Rerun) -> pb.RerankResponse | str:
    """The slate, or why it is refused."""
    try:
        return rerun.answer()
    except SlatewiseError as error:
        return _refusal(error)


def _refusal(error: SlatewiseError) -> str:
    """A catalog that cannot be read says nothing of a request, so it ends the replay."""
    if isinstance(error, Unavailable):
        raise error
    return str(error)


def _is_another_catalog(rerun: Rerun, served: pb.RerankResponse, again: pb.RerankResponse) -> bool:
    """Whether the catalog misses more than the server's did, and has none of the served items.

    Any two policies give much the same slate from such a catalog, so a change would seem harmless.
    """
    then, now = (sum(note.count for note in each.notes if note.code in _MISSING) for each in (served, again))
    catalog = rerun.route.catalog
    if catalog is None or now <= then or not (served.ids or served.numeric_ids):
        return False
    return not catalog.lookup(Keys.of(shown_ids(served)), False, (), Budget(rerun.limits)).known.any()
