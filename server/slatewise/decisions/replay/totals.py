"""The totals of one policy's requests, before and after. Their memory does not grow with the requests."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from slatewise.decisions.replay.barring import RuleKey, rules_of
from slatewise.engine.policy import Policy
from slatewise_client.model.slate import NoteCode
from slatewise_client.v1 import rerank_pb2 as pb

OWN_RULES = RuleKey("", None)
"""Stands for all the rules that requests add, of which there may be any number."""

_INTENT_MEASURES = ("intent_coverage", "intent_divergence", "expected_value")
_VALUE_MODEL = ("capacity", "value_distribution", "value_shape")


class Outcome(NamedTuple):
    """A slate, and the named policy that made it."""

    slate: pb.RerankResponse
    policy: Policy


@dataclass
class MeasureTotals:
    """The sums of one measure, over the slates that have it both before and after."""

    slates: int = 0
    before: float = 0
    after: float = 0


@dataclass
class RuleTotals:
    """What one rule did. It has no name on a side whose policy lacks it."""

    name_before: str | None = None
    name_after: str | None = None
    acted_before: int = 0
    acted_after: int = 0
    barred_picks: int = 0
    barred_slates: int = 0


@dataclass
class PolicyTotals:
    """The requests that one policy served, and that one policy would serve."""

    slates: int = 0
    changed: int = 0
    measures: defaultdict[str, MeasureTotals] = field(default_factory=lambda: defaultdict(MeasureTotals))
    rescaled: set[str] = field(default_factory=set)
    """The measures that may have another scale on each side."""
    notes_before: Counter[str] = field(default_factory=Counter)
    """By code, the slates that have the note."""
    notes_after: Counter[str] = field(default_factory=Counter)
    rules: defaultdict[RuleKey, RuleTotals] = field(default_factory=lambda: defaultdict(RuleTotals))

    def add(self, before: Outcome, after: Outcome, barred: dict[str, list[int]]) -> None:
        """Count one request. `barred` has the slots that each old rule would bar, by the rule's name."""
        self.slates += 1
        self.changed += before.slate.indices != after.slate.indices
        old, new = _measures(before.slate), _measures(after.slate)
        for name in filter(new.__contains__, old):
            totals = self.measures[name]
            totals.slates += 1
            totals.before += old[name]
            totals.after += new[name]
        self.notes_before.update(_note_codes(before.slate))
        self.notes_after.update(_note_codes(after.slate))

        old_rules, new_rules = rules_of(before.policy), rules_of(after.policy)
        for name, key in old_rules.items():
            self.rules[key].name_before = name
        for name, key in new_rules.items():
            self.rules[key].name_after = name
        for name, count in before.slate.rule_counts.items():
            self.rules[old_rules.get(name, OWN_RULES)].acted_before += count
        for name, count in after.slate.rule_counts.items():
            self.rules[new_rules.get(name, OWN_RULES)].acted_after += count
        slots_by_key = defaultdict[RuleKey, set[int]](set)
        for name, slots in barred.items():
            slots_by_key[old_rules.get(name, OWN_RULES)].update(slots)
        for key, distinct in slots_by_key.items():
            self.rules[key].barred_picks += len(distinct)
            self.rules[key].barred_slates += 1


def rescaled_by_config(old: Policy, new: Policy) -> set[str]:
    """The measures that two policies define differently."""
    rescaled = set() if old.similarity == new.similarity else {"diversity"}
    if old.intent_attribute != new.intent_attribute:
        rescaled.update(_INTENT_MEASURES)
    if old.homogeneity != new.homogeneity:
        rescaled.add("intent_divergence")
    if any(getattr(old, name) != getattr(new, name) for name in _VALUE_MODEL):
        rescaled.add("expected_value")
    return rescaled


def rescaled_by_release(policy: Policy) -> set[str]:
    """The measures that an earlier release defined differently. The log does not say which scale it has."""
    rescaled = {"relevance_retained", *_INTENT_MEASURES}  # These rest on the scale of relevance.
    return rescaled | {"overlap"} if any(slot.exclusive for slot in policy.slots) else rescaled


def _note_codes(slate: pb.RerankResponse) -> set[str]:
    return {NoteCode(note.code).name for note in slate.notes}


def _measures(slate: pb.RerankResponse) -> dict[str, float]:
    if not slate.indices:  # Its relevance retained and overlap are 1, which would flatter it.
        return {"length": 0}
    measures = slate.measures
    optional = ("diversity", *_INTENT_MEASURES)
    return {
        "length": len(slate.indices),
        "relevance_retained": measures.relevance_retained,
        "overlap": measures.overlap,
    } | {name: getattr(measures, name) for name in optional if measures.HasField(name)}
