"""Measures each arm of an experiment, and judges them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from slatewise.decisions.compare import exposure
from slatewise.decisions.compare.inference import MISMATCH_ALPHA, Confidence, Mean, split_p_value
from slatewise.decisions.compare.joined import AMBIGUOUS, COUNTED, NOT_SHOWN, Matching, match_outcomes
from slatewise.decisions.compare.logged import Phase, choose_phase
from slatewise.decisions.compare.outcomes import Outcomes
from slatewise.decisions.compare.users import Coverage, Users
from slatewise.decisions.compare.verdict import Verdict, Withheld, are_too_few, judge
from slatewise.decisions.compare.workbench import Workbench
from slatewise.offline.tables.source import folded
from slatewise_client.model.errors import InvalidInput, NotFound, quoted, unknown

DECIDING = "per_user"


class Question(NamedTuple):
    """What the user asked of `compare`."""

    experiment: str | None = None
    baseline: str | None = None
    fixed_horizon: bool = False
    cap: float | None = None
    """The most that one user's deciding label counts for."""
    lower_is_better: Sequence[str] = ()
    """The guardrails in which a rise is a loss."""


class Guardrail(NamedTuple):
    """A label that does not decide, but must not get worse unnoticed."""

    name: str
    lower_is_better: bool

    @property
    def measure(self) -> str:
        """Its key among an arm's `means`."""
        return f"guardrail:{self.name}"


class ArmResult(NamedTuple):
    """One arm. `means` lacks the measures that too few users have."""

    policy: Mapping[str, Any]
    """The settings that set it apart from the other arms."""
    share: float
    users: int
    known_users: int
    """Those in the log or in the table. If some are in neither, `users` is an estimate."""
    slates: int
    empty_slates: int
    clickers: int
    """Users whose deciding label is not 0."""
    means: dict[str, Mean]


@dataclass(frozen=True)
class Comparison:
    """An experiment's result. The first of the `arms` is the baseline."""

    experiment: str
    question: Question
    outcomes: Outcomes
    guardrails: list[Guardrail]
    arms: dict[str, ArmResult]
    matching: Matching
    coverage: Coverage
    log_rate: float
    other_phase_slates: int
    """Slates that the experiment served while it had another design."""
    is_part_of_log: bool
    """Whether the log also has slates from outside the period."""
    group_users: int
    """How many users exposure is counted over."""
    warnings: list[str]

    @property
    def baseline(self) -> str:
        return next(iter(self.arms))

    @property
    def label(self) -> str:
        """The name of what decides."""
        return self.outcomes.labels[0].name

    @property
    def users(self) -> int:
        return sum(arm.users for arm in self.arms.values())

    @property
    def of_means(self) -> Confidence:
        """The intervals of one arm's means."""
        return Confidence(self.question.fixed_horizon)

    @property
    def of_differences(self) -> Confidence:
        """The intervals of differences, which hold for all arms together."""
        return Confidence(self.question.fixed_horizon, len(self.arms) - 1)

    @property
    def counted_users(self) -> dict[str, int]:
        """The arms' sizes for the test of the split. Unseen users may fill up an arm that is short."""
        return {
            name: min(max(arm.users, arm.known_users), arm.known_users + self.coverage.unseen_users)
            for name, arm in self.arms.items()
        }

    @cached_property
    def split_p_value(self) -> float:
        return split_p_value(self.counted_users, {name: arm.share for name, arm in self.arms.items()})

    @cached_property
    def verdict(self) -> Verdict:
        arms = self.arms.values()
        if self.split_p_value < MISMATCH_ALPHA:
            return Verdict(withheld=Withheld.BROKEN_SPLIT)
        if are_too_few([arm.users for arm in arms], sum(arm.clickers for arm in arms)):
            return Verdict(withheld=Withheld.TOO_FEW_USERS)
        means = {name: arm.means[DECIDING] for name, arm in self.arms.items()}
        return judge(means, self.baseline, self.of_differences, self.doubt)

    def doubt(self, ahead: str, behind: str) -> float:
        """How much of a lead would go if the outcomes that were left out counted, the worst way for it."""
        users = {name: self.arms[name].users for name in (ahead, behind)}
        not_shown = {name: self.matching.not_shown[name] / users[name] for name in users}
        # Once outcomes by key count for unlogged users, so should those users' other outcomes.
        sampled_out = self.matching.sampled_out if self.coverage.unlogged_users else 0
        unplaced = (self.matching.unplaced + sampled_out) / users[behind]
        return unplaced + max(not_shown[behind] - not_shown[ahead], 0)

    def difference(self, measure: str, arm: str, other: str | None = None) -> Mean | None:
        """An arm's mean less that of another, which by default is the baseline."""
        ours, theirs = (self.arms[name].means.get(measure) for name in (arm, other or self.baseline))
        return ours.minus(theirs) if ours and theirs else None

    def direction(self, measure: str, arm: str) -> int:
        """1 if an arm's mean is clearly above the baseline's, -1 if it is clearly below, and otherwise 0."""
        difference = self.difference(measure, arm)
        if difference is None or abs(difference.value) <= self.of_differences.margin(difference):
            return 0
        return 1 if difference.value > 0 else -1

    def guardrail_losses(self, arm: str) -> list[Guardrail]:
        """The guardrails in which an arm is clearly worse than the baseline. None, if there is no verdict."""
        trusted = [] if self.verdict.withheld else self.guardrails
        return [
            each
            for each in trusted
            if self.direction(each.measure, arm) == (1 if each.lower_is_better else -1)
        ]


def compare_arms(
    bench: Workbench, phases: list[Phase], outcomes: Outcomes, question: Question, warnings: list[str]
) -> Comparison:
    """Judge an experiment. The `bench` must have the log's slates and the outcomes."""
    phase, guardrails = choose_phase(phases, question.experiment), _guardrails(outcomes, question)
    design, names = phase.design, _baseline_first(phase, question.baseline)
    matching = match_outcomes(bench, phase, outcomes)
    users = Users(bench, phase, len(outcomes.labels), question.cap)
    _require_matches(users, matching, phase)
    with_slates = users.total("count(*) FILTER (slates > 0)")
    counts = [
        users.total(aggregate)
        for aggregate in (
            "count(*)",
            "sum(slates)",
            "sum(slates - relevance_retained_slates)",
            "count(*) FILTER (label0 <> 0)",
        )
    ]
    group_users = (
        0 if users.coverage.without_ids else exposure.group_size(with_slates[name] for name in names)
    )
    exposures = exposure.exposures(bench, names, group_users) if group_users else {}
    arms = {}
    for name in names:
        known = _means(users, name, outcomes, guardrails) | exposures.get(name, {})
        sizes = (round(users.sizes[name]), *(count[name] for count in counts))
        arms[name] = ArmResult._make((design.differences[name], design.shares[name], *sizes, known))
    served = sum(each.slates for each in phases if each.experiment == phase.experiment)
    ((is_part_of_log,),) = bench.fetch("SELECT NOT bool_and(in_period) FROM logged")
    return Comparison(
        experiment=phase.experiment,
        question=question,
        outcomes=outcomes,
        guardrails=guardrails,
        arms=arms,
        matching=matching,
        coverage=users.coverage,
        log_rate=phase.rate,
        other_phase_slates=served - phase.slates,
        is_part_of_log=is_part_of_log,
        group_users=group_users,
        warnings=warnings,
    )


def _means(users: Users, arm: str, outcomes: Outcomes, guardrails: list[Guardrail]) -> dict[str, Mean]:
    """A ratio's numerator and denominator are expressions over the table `users`."""
    ratios = {
        "slates_per_user": ("slates", "least(slates, 1)"),
        "per_slate": ("label0", "slates"),
        "clicks": ("clicks", "slates"),
        **({"clicked": ("least(clicked, slates)", "slates")} if outcomes.has_items else {}),
        "diversity": ("diversity", "diversity_slates"),
        "relevance_retained": ("relevance_retained", "relevance_retained_slates"),
    }
    per_user = [DECIDING, *(each.measure for each in guardrails)]
    means = {key: users.per_user(arm, f"label{at}") for at, key in enumerate(per_user)}
    means |= {key: users.mean(arm, *ratio) for key, ratio in ratios.items()}
    return {key: mean for key, mean in means.items() if mean}


def _guardrails(outcomes: Outcomes, question: Question) -> list[Guardrail]:
    names = [label.name for label in outcomes.labels[1:]]
    for name in question.lower_is_better:
        if folded(name) not in map(folded, names):
            raise InvalidInput(
                f"--lower-is-better: {quoted(name)} is not a guardrail; name it in a second --label-column"
            )
    return [Guardrail(name, folded(name) in map(folded, question.lower_is_better)) for name in names]


def _baseline_first(phase: Phase, baseline: str | None) -> list[str]:
    settings = phase.design.differences
    if baseline is not None and baseline not in settings:
        raise NotFound(unknown("--baseline", baseline, settings))
    controls = [name for name in settings if settings[name].get("relevance_weight") == 1]
    return list(dict.fromkeys([*([baseline] if baseline else controls[:1]), *settings]))


def _require_matches(users: Users, matching: Matching, phase: Phase) -> None:
    """Refuse outcomes that have nothing to do with these slates, with the likely cause."""
    rows = matching.rows
    if users.total("count(*) FILTER (slates > 0 AND (label0 <> 0 OR clicks > 0))").total():
        return
    if users.coverage.unlogged_users + users.coverage.other_phase_users and rows[COUNTED]:
        problem = "no outcome has the experiment_key of one of the experiment's users"
    elif rows[COUNTED] or not rows.total():
        problem = "every label is 0"
    elif rows[AMBIGUOUS] or users.coverage.without_request_id == phase.slates:
        problem = (
            "outcomes cannot be matched to slates; give them an experiment_key, or each request its own id"
        )
    elif rows[NOT_SHOWN]:
        problem = "no outcome is on an item that its slate showed; check the column of ids"
    else:
        problem = "no outcome has the request_id of one of the experiment's slates"
    raise InvalidInput(f"--labels: {problem}")
