"""A replay's result as plain records. The terminal, the page and figures.json all show these."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

import slatewise
from slatewise.config.file import DEFAULT
from slatewise.decisions.replay.barring import RuleKey
from slatewise.decisions.replay.run import Example, PolicyPair, Reasons, Replay
from slatewise.decisions.replay.shares import Share
from slatewise.decisions.replay.totals import OWN_RULES, PolicyTotals
from slatewise.engine.policy import Policy
from slatewise.engine.settings import Settings


@dataclass(frozen=True)
class Refusal:
    """The requests of one policy that have one reason."""

    policy: str
    reason: str
    requests: int
    first_request: str


@dataclass(frozen=True)
class Levels:
    """A figure on both sides. `before` is None if it may be on another scale."""

    before: float | None
    after: float


@dataclass(frozen=True)
class RuleFigures:
    """One rule, how often it acted, and the new picks that it would bar."""

    rule: str
    name_before: str | None
    name_after: str | None
    acted_before: int
    acted_after: int
    barred_picks: int
    barred_slates: int


@dataclass(frozen=True)
class PolicyFigures:
    """The requests that the policy `before` served and the policy `after` would serve."""

    before: str
    after: str
    slates: int
    changed: int
    means: dict[str, Levels]
    notes: dict[str, Levels]
    """By code, how many slates have the note."""
    rules: list[RuleFigures]


@dataclass(frozen=True)
class Figures:
    """The fields are those of figures.json."""

    version: str
    passed: bool
    newly_refused: int
    baseline: str
    """What `before` means: "old_policy", run again, or the slates as "served"."""
    logged: int
    replayed: int
    compared: int
    changed: int
    reordered: int
    moved_to_other_arm: int
    with_barred_picks: int
    with_other_catalog: int
    empty: Levels
    refusals: list[Refusal]
    no_longer_refused: list[Refusal]
    unchecked: list[Refusal]
    unchecked_policies: list[str]
    emptied: list[Refusal]
    emptied_policies: list[str]
    policies_without_requests: list[str]
    policies_with_several_versions: list[str]
    log_warnings: list[str]
    policies: list[PolicyFigures]
    by: dict[str, list[Share]]
    examples: list[Example]

    def to_json(self) -> str:
        """For programs."""
        return json.dumps(_plain(self), indent=2, allow_nan=False) + "\n"


def figures_of(replay: Replay, logged: int, log_warnings: list[str]) -> Figures:
    """`logged` is the number of requests from which those of the replay were taken."""
    configured = replay.config.policies if replay.config else {}
    return Figures(
        version=slatewise.__version__,
        passed=replay.passed,
        newly_refused=len(replay.refused),
        baseline="old_policy" if replay.config else "served",
        logged=logged,
        replayed=replay.requests.total(),
        compared=replay.compared,
        changed=replay.changed,
        reordered=replay.reordered,
        moved_to_other_arm=sum(
            totals.slates for pair, totals in replay.policies.items() if pair.before != pair.after
        ),
        with_barred_picks=replay.with_barred_picks,
        with_other_catalog=replay.with_other_catalog,
        empty=Levels(replay.empty_before, replay.empty_after),
        refusals=_refusals(replay.refused),
        no_longer_refused=_refusals(replay.no_longer_refused),
        unchecked=_refusals(replay.unchecked),
        unchecked_policies=replay.unchecked_policies,
        emptied=_refusals(replay.emptied),
        emptied_policies=replay.emptied_policies,
        policies_without_requests=[
            name
            for name, policy in configured.items()
            if name not in replay.reached and (name, policy) != (DEFAULT, Policy())
        ],
        policies_with_several_versions=[name for name, seen in replay.versions.items() if len(seen) > 1],
        log_warnings=log_warnings,
        policies=[_policy(pair, totals) for pair, totals in sorted(replay.policies.items())],
        by={shares.attribute: shares.shares() for shares in replay.shares},
        examples=replay.examples,
    )


def _refusals(reasons: Reasons) -> list[Refusal]:
    return [
        Refusal(reason.policy, reason.text, count, reasons.first_request[reason])
        for reason, count in reasons.counts.most_common()
    ]


def _policy(pair: PolicyPair, totals: PolicyTotals) -> PolicyFigures:
    means = {
        name: Levels(None if name in totals.rescaled else sums.before / sums.slates, sums.after / sums.slates)
        for name, sums in totals.measures.items()
    }
    notes = {
        code: Levels(totals.notes_before[code], totals.notes_after[code])
        for code in sorted(totals.notes_before | totals.notes_after)
    }
    rules = [RuleFigures(_described(key), **vars(counts)) for key, counts in totals.rules.items()]
    return PolicyFigures(pair.before, pair.after, totals.slates, totals.changed, means, notes, rules)


def _described(key: RuleKey) -> str:
    """A rule as a config has it, without the fields that are at their defaults."""
    if key == OWN_RULES:
        return "the requests' own rules"
    return json.dumps(_set_fields(key.setting), ensure_ascii=False)


def _set_fields(value: Any) -> Any:
    if isinstance(value, Settings):
        fields = ((each, getattr(value, each.name)) for each in dataclasses.fields(value))
        return {each.name: _set_fields(held) for each, held in fields if held != each.default}
    return list(map(_set_fields, value)) if isinstance(value, tuple) else value


def _plain(value: Any) -> Any:
    """Records as mappings. `dataclasses.asdict` would leave a named tuple to become a list."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
