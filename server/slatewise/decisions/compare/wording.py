"""The verdict in words. The terminal, the JSON and the report all use these."""

import math
from collections.abc import Iterator, Sequence

from slatewise.decisions.compare.comparison import DECIDING, Comparison, Guardrail
from slatewise.decisions.compare.joined import AMBIGUOUS, NOT_SHOWN, UNMATCHED
from slatewise.decisions.compare.measures import measures_of
from slatewise.decisions.compare.verdict import FEWEST_USERS, FEWEST_WITH_OUTCOME, Withheld
from slatewise.decisions.reading import moment
from slatewise.offline.rerank import counted

SMALLEST_LIFT = 0.01
"""Traffic is worked out for the gap that was seen, or for this share of the value if the gap is smaller."""

_WITHHELD = {
    Withheld.BROKEN_SPLIT: "No verdict: the split is broken. Find the missing slates before you decide.",
    Withheld.TOO_FEW_USERS: "No verdict yet: too few users. Keep the test running.",
    Withheld.UNMATCHED_OUTCOMES: "No verdict: too many outcomes match no slate. "
    "Give each outcome its user's experiment_key, and compare again.",
}


def headline(result: Comparison) -> str:
    """What was found, and what to do about it."""
    verdict, baseline = result.verdict, result.baseline
    if verdict.withheld:
        return _WITHHELD[verdict.withheld]
    if verdict.winner == baseline:
        return f"{baseline} wins. Keep it: it brings {_gain(result, baseline, verdict.lost_to_baseline[0])}."
    if verdict.beat_baseline:
        return _advice_to_ship(result)
    if lost := verdict.lost_to_baseline:
        verb, them = ("loses", "it") if len(lost) == 1 else ("lose", "them")
        return f"No clear winner, but {_listed(lost)} {verb} to {baseline}. Do not ship {them}."
    more = "run a larger test" if result.question.fixed_horizon else "let the test run on"
    return f"No clear winner. Keep {baseline} for now, or {more}."


def reasons(result: Comparison) -> list[str]:
    """The figures behind the headline, as sentences."""
    withheld = result.verdict.withheld
    if withheld is Withheld.BROKEN_SPLIT:
        return [
            f"This is a sample-ratio mismatch: {split(result)} Some users' slates are missing from the log, "
            "which biases the figures. Look for an arm whose calls fail, for dropped records, and for a log "
            "that has lost its oldest files."
        ]
    if withheld is Withheld.TOO_FEW_USERS:
        return [
            f"Each arm needs at least {FEWEST_USERS} users, "
            f"and enough that {FEWEST_WITH_OUTCOME} have an outcome."
        ]
    if withheld is Withheld.UNMATCHED_OUTCOMES:
        return [_unmatched(result)]
    others = list(result.arms)[1:]
    return [
        *(_against_baseline(result, arm) for arm in others),
        *(sentence for arm in others for sentence in _guardrails(result, arm)),
        *([] if result.verdict.winner else [_traffic(result)]),
    ]


def split(result: Comparison) -> str:
    """The check of the arms' sizes."""
    users = result.counted_users
    sizes = ", ".join(
        f"{name} has {users[name] / sum(users.values()):.1%} of the users for a share of {arm.share:.1%}"
        for name, arm in result.arms.items()
    )
    p_value = "p < 0.0001" if result.split_p_value < 1e-4 else f"p = {result.split_p_value:.2g}"
    return f"{sizes} ({p_value})."


def period(result: Comparison) -> str:
    """When the slates were served."""
    return f"{moment(result.coverage.first_time)} to {moment(result.coverage.last_time)}"


def generated(result: Comparison) -> str:
    """Says that the users are not real, if the outcomes say so."""
    source = result.outcomes.generated_by
    return (
        f"These users were simulated by `{source}`. The figures say nothing about real users."
        if source
        else ""
    )


def _advice_to_ship(result: Comparison) -> str:
    """Advises the best of the arms that beat the baseline, and among those, one that keeps the guardrails."""
    verdict, baseline = result.verdict, result.baseline
    better = verdict.beat_baseline
    arm = verdict.winner or next((each for each in better if not result.guardrail_losses(each)), better[0])
    if verdict.winner:
        found = f"{arm} wins"
    elif len(better) == 1:
        found = f"{arm} beats {baseline}"
    else:
        found = f"{_listed(better)} {'both' if len(better) == 2 else 'all'} beat {baseline}"
    gain, it = _gain(result, arm, baseline), "it" if verdict.winner or len(better) == 1 else arm
    if losses := [_sized(result, each, arm) for each in result.guardrail_losses(arm)]:
        subject = "" if it == "it" else f"{arm} "
        return (
            f"{found} on {result.label}, but {subject}does worse on {_listed(losses)}. "
            f"Ship it only if {gain} is worth that."
        )
    return f"{found}. Ship {it}: it brings {gain}."


def _sized(result: Comparison, guardrail: Guardrail, arm: str) -> str:
    """For example, "minutes (-17%)"."""
    ours, theirs = (result.arms[name].means[guardrail.measure].value for name in (arm, result.baseline))
    if theirs > 0:
        return f"{guardrail.name} ({'+' if ours > theirs else '-'}{_percent(abs(ours / theirs - 1))})"
    return f"{guardrail.name} ({measures_of(result)[guardrail.measure].change(ours - theirs)} per user)"


def _percent(share: float) -> str:
    return f"{share:,.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def _gain(result: Comparison, ahead: str, behind: str) -> str:
    """For example, "31% more clicks per user than control"."""
    ours, theirs = (result.arms[name].means[DECIDING].value for name in (ahead, behind))
    amount = _percent(ours / theirs - 1) if theirs > 0 else measures_of(result)[DECIDING].level(ours - theirs)
    return f"{amount} more {result.label} per user than {behind}"


def _change(result: Comparison, key: str, name: str, arm: str, other: str) -> str:
    """For example, "+0.52 clicks per user (95% interval +0.41 to +0.63), or +31.0%"."""
    measure, difference = measures_of(result)[key], result.difference(key, arm, other)
    assert difference is not None
    base = result.arms[other].means[key].value
    relative = f", or {difference.value / base:+z,.1%}" if base > 0 else ""
    interval = measure.interval(difference, result.of_differences, of_change=True)
    return f"{measure.change(difference.value)} {name} per user (95% interval {interval}){relative}"


def _against_baseline(result: Comparison, arm: str) -> str:
    baseline, verdict = result.baseline, result.verdict
    change = _change(result, DECIDING, result.label, arm, baseline)
    if arm in verdict.beat_baseline:
        return f"{arm} beats {baseline}: {change}."
    if arm in verdict.lost_to_baseline:
        return f"{arm} loses to {baseline}: {change}."
    why = (
        "which would be unclear without one user"
        if result.direction(DECIDING, arm)
        else "which chance can explain"
    )
    return f"{arm} against {baseline}: {change}, {why}."


def _guardrails(result: Comparison, arm: str) -> Iterator[str]:
    """Gains are stated too, so that a rise in complaints shows even without --lower-is-better."""
    for guardrail in result.guardrails:
        if direction := result.direction(guardrail.measure, arm):
            change = _change(result, guardrail.measure, guardrail.name, arm, result.baseline)
            verb = "raises" if direction > 0 else "lowers"
            harm = "does worse on" if guardrail in result.guardrail_losses(arm) else verb
            yield f"{arm} {harm} {guardrail.name}, a guardrail: {change}."


def _traffic(result: Comparison) -> str:
    """How many more users would tell the best two arms apart."""
    best, second = sorted(result.arms, key=lambda name: -result.arms[name].means[DECIDING].value)[:2]
    ours, theirs = (result.arms[name].means[DECIDING] for name in (best, second))
    lead = ours.minus(theirs)
    gap = max(lead.value, SMALLEST_LIFT * abs(ours.value))
    sought = "a real gap of that size" if gap == lead.value else f"a gap of {SMALLEST_LIFT:.0%}"
    between = ""
    if result.baseline not in (best, second):
        between = f"{best} against {second}: {_change(result, DECIDING, result.label, best, second)}. "
    elif len(result.arms) > 2:
        between = f"The best two arms are {best} and {second}. "
    more = math.ceil(result.users * (result.of_differences.growth_to_find(gap, lead) - 1))
    if not more:
        return f"{between}This much traffic finds {sought} four times in five."
    rounded = round(more, min(1 - int(math.log10(more)), 0))
    return (
        f"{between}To find {sought} four times in five would take "
        f"about {counted(rounded, 'more user')} beyond these {result.users:,}."
    )


def _unmatched(result: Comparison) -> str:
    outcomes = counted(
        sum(result.matching.rows[fate] for fate in (UNMATCHED, AMBIGUOUS, NOT_SHOWN)), "outcome"
    )
    is_beyond_rate = result.log_rate < 1 and not result.coverage.unlogged_users
    sampled = f", more than a log of {result.log_rate:.0%} of the users explains" if is_beyond_rate else ""
    return (
        f"{outcomes} could not be matched to a slate{sampled}. They could make or undo a lead. That happens "
        "when an arm's calls fail, and its users click on fallback slates, which the log lacks. It also "
        "happens when the table covers more time or more pages than the log; if so, cut the table to match."
    )


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
