"""What a reader should know about the data behind a verdict: what was left out, and why."""

from collections.abc import Iterator

from slatewise.decisions.compare.comparison import DECIDING, Comparison
from slatewise.decisions.compare.joined import AMBIGUOUS, ELSEWHERE, NOT_SHOWN, UNMATCHED
from slatewise.offline.rerank import counted

_DOMINANT_SHARE = 0.5
"""A user who makes so much of an arm's variance is pointed out."""


def notes(result: Comparison) -> Iterator[str]:
    """Sentences without a capital or a full stop."""
    yield from (f"left out: {counted(count, noun)} {why}" for count, noun, why in _left_out(result) if count)
    coverage = result.coverage
    if result.log_rate < 1:
        yield f"the log covers about {result.log_rate:.1%} of the users"
    if coverage.unlogged_users:
        users = counted(coverage.unlogged_users, "user")
        yield (
            f"the outcomes of {users} with no slate in the log count for the arms that their keys give; "
            "take out any who were never served, since they dilute the difference"
        )
    if coverage.unseen_users:
        yield (
            "some users are in neither the log nor the table, so each arm gets its share of an estimated "
            "total. That estimate scales the amounts per user, but not the verdict or the percentages"
        )
    if blanks := result.outcomes.blanks:
        yield f"a blank in {result.label} counts as 0, in {counted(blanks, 'row')}"
    if coverage.untimed_outcomes and (result.other_phase_slates or result.is_part_of_log):
        outcomes = counted(coverage.untimed_outcomes, "outcome")
        yield f"no slate dates {outcomes}, so cut the table to the period that is judged"
    if result.question.cap is not None:
        yield f"no user counts for more than {result.question.cap:g} in {result.label}"
    for name, arm in result.arms.items():
        if arm.empty_slates:
            yield f"{name} served {counted(arm.empty_slates, 'empty slate')}, left out of relevance retained"
        mean = None if result.verdict.withheld else arm.means[DECIDING]
        if mean and max(mean.largest_fall, mean.largest_rise) ** 2 > _DOMINANT_SHARE * mean.variance > 0:
            yield (
                f"one user makes most of the uncertainty in {name}'s {result.label}; "
                "if that is a robot or a reseller, limit each user with --cap"
            )
    if coverage.without_ids:
        yield "exposure is not measured, because some candidates had no ids"
    yield from result.warnings


def _left_out(result: Comparison) -> list[tuple[int, str, str]]:
    rows, coverage = result.matching.rows, result.coverage
    other_design = "served under other weights, salt or differences between arms"
    return [
        (result.other_phase_slates, "slate", f"{other_design}; choose a period with --since and --until"),
        (coverage.retried, "slate", "followed by another with the same request_id, as after a retry"),
        (coverage.other_phase_users, "user", "with slates only in another period"),
        (result.matching.repeats, "click", "on items that were already clicked in that request"),
        (rows[NOT_SHOWN], "outcome", "on items that the slate did not show"),
        (rows[AMBIGUOUS], "outcome", "with a request_id that several users had"),
        (rows[ELSEWHERE], "outcome", "of slates from another policy or period"),
        (rows[UNMATCHED], "outcome", "with a request_id that is not in the log"),
    ]
