"""Which arms beat the baseline, which lose to it, and whether one beats all."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import NamedTuple

from slatewise.decisions.compare.inference import Confidence, Mean

FEWEST_USERS = 50
FEWEST_WITH_OUTCOME = 20
"""With fewer users in an arm, or fewer expected to have an outcome, means are too far from normal."""

Doubt = Callable[[str, str], float]
"""How much of one arm's lead over another the outcomes that were left out could undo."""


class Withheld(StrEnum):
    """Why there is no verdict."""

    BROKEN_SPLIT = "broken_split"
    TOO_FEW_USERS = "too_few_users"
    UNMATCHED_OUTCOMES = "unmatched_outcomes"


class Verdict(NamedTuple):
    """The arms in each list are in order of their means, from the highest."""

    beat_baseline: tuple[str, ...] = ()
    lost_to_baseline: tuple[str, ...] = ()
    winner: str | None = None
    withheld: Withheld | None = None


def are_too_few(users: list[int], with_outcome: int) -> bool:
    """Outcomes are expected at the rate of all arms together, so an arm that nobody likes still loses."""
    return min(users) < FEWEST_USERS or min(users) * with_outcome / sum(users) < FEWEST_WITH_OUTCOME


def judge(
    means: Mapping[str, Mean], baseline: str, confidence: Confidence, doubt: Doubt = lambda ahead, behind: 0
) -> Verdict:
    """The verdict on each arm's value per user. It is withheld if the `doubt` could change it.

    A winner implies a claim about the baseline, so false claims of all three kinds add up to at most 5%.
    """
    verdict = _verdict(means, baseline, confidence, lambda ahead, behind: 0)
    doubted = [_verdict(means, baseline, confidence, doubt)]
    if not (verdict.winner or verdict.beat_baseline):  # The outcomes that were left out may hide a lead.
        doubted.append(_verdict(means, baseline, confidence, lambda ahead, behind: -doubt(behind, ahead)))
    is_sure = all(each == verdict for each in doubted)
    return verdict if is_sure else Verdict(withheld=Withheld.UNMATCHED_OUTCOMES)


def _verdict(means: Mapping[str, Mean], baseline: str, confidence: Confidence, doubt: Doubt) -> Verdict:
    def beats(ahead: str, behind: str) -> bool:
        lead = means[ahead].minus(means[behind])
        return ahead != behind and confidence.shows_gain(lead, doubt(ahead, behind))

    best, *rest = ranked = sorted(means, key=lambda arm: -means[arm].value)
    return Verdict(
        tuple(arm for arm in ranked if beats(arm, baseline)),
        tuple(arm for arm in ranked if beats(baseline, arm)),
        best if all(beats(best, arm) for arm in rest) else None,
    )
