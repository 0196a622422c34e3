"""Gives each outcome to a user, or says why it cannot. Ids are hashes, and 0 stands for none."""

import math
from collections import Counter
from typing import NamedTuple

from slatewise.decisions.compare.logged import Phase
from slatewise.decisions.compare.outcomes import Outcomes
from slatewise.decisions.compare.workbench import Workbench
from slatewise.offline.tables.source import literal
from slatewise_client.model.errors import InvalidInput, quoted

COUNTED, ELSEWHERE, UNMATCHED, AMBIGUOUS, NOT_SHOWN = (
    "counted",
    "elsewhere",
    "unmatched",
    "ambiguous",
    "not_shown",
)
"""What became of an outcome. `_FATE` defines each."""

_FATE = f"""CASE
    WHEN outcome.user <> 0 AND NOT (owner IS NULL AND coalesce(in_other_phase, false)) THEN '{COUNTED}'
    WHEN sampled_by IS NULL THEN '{UNMATCHED}'
    WHEN owner IS NULL THEN '{ELSEWHERE}'
    WHEN has_several_owners THEN '{AMBIGUOUS}'
    WHEN outcome.item <> 0 AND shown.item IS NULL THEN '{NOT_SHOWN}'
    ELSE '{COUNTED}'
END"""
_CHANCE_DEVIATIONS = 2
_FEWEST_ROWS_OF_A_TOTAL = 20
_ROUNDING = 1e-4


class Matching(NamedTuple):
    """What became of the outcomes. Amounts are of the deciding label, without its sign."""

    rows: Counter[str]
    """By fate."""
    repeats: int
    """Second clicks on one item of one request, which add nothing."""
    unplaced: float
    """The amount that belongs to logged users of unknown arms."""
    sampled_out: float
    """The amount without a key that belongs to users whom the log's rate left out."""
    not_shown: Counter[str]
    """By arm, the amount on items that the request's slates did not show."""


def match_outcomes(bench: Workbench, phase: Phase, outcomes: Outcomes) -> Matching:
    """From `given` and `logged`, make `matched`: each outcome with its `fate`, `user` and `slate`."""
    bench.derive("outcomes", _merged_outcomes(outcomes))
    bench.define(
        "with_outcomes",
        f"SELECT *, {phase.sql} AS is_ours FROM logged "
        "WHERE request <> 0 AND request IN (SELECT request FROM outcomes)",
    )
    bench.derive(
        "requests",
        "SELECT request, min(user) FILTER (is_ours) AS owner, min(policy) FILTER (is_ours) AS arm, "
        "owner <> max(user) FILTER (is_ours) AS has_several_owners, "
        f"bool_or(NOT in_period OR experiment = {literal(phase.experiment)}) AS in_other_phase, "
        "min(if(user <> 0, user, request)) AS sampled_by FROM with_outcomes GROUP BY request",
    )
    # Any slate of the request will do: another carousel of its page, or the first try of a retried call.
    bench.derive(
        "shown",
        "SELECT request, item, max(row) FILTER (is_ours) AS slate "
        "FROM (SELECT request, row, is_ours, unnest(items) AS item FROM with_outcomes) "
        "SEMI JOIN outcomes USING (request, item) GROUP BY request, item",
    )
    bench.derive(
        "matched",
        f"SELECT outcome.* EXCLUDE (user), {_FATE} AS fate, outcome.user <> 0 AS is_keyed, "
        "if(is_keyed, outcome.user, owner) AS user, arm, sampled_by, slate FROM outcomes AS outcome "
        "LEFT JOIN requests USING (request) LEFT JOIN shown USING (request, item)",
    )
    _refuse_total(bench)
    return _summary(bench, phase.rate)


def _merged_outcomes(outcomes: Outcomes) -> str:
    """One row for each request, item and user. Amounts add up, and clicks on one item do not."""
    is_one_item = "request <> 0 AND item <> 0"
    totals = [
        f"if({is_one_item}, max(label{at}), sum(label{at}))" if label.is_yes_or_no else f"sum(label{at})"
        for at, label in enumerate(outcomes.labels)
    ]
    named = ", ".join(f"{total} AS label{at}" for at, total in enumerate(totals))
    has_value = " OR ".join(f"label{at} <> 0" for at in range(len(totals)))
    return (
        f"SELECT request, item, user, any_value(key) AS key, {named}, "
        f"count(*) FILTER ({has_value}) AS copies, sum(label0) - {totals[0]} AS repeats, "
        f"if({is_one_item}, ({totals[0]} > 0)::BIGINT, count(*) FILTER (label0 > 0)) AS clicks "
        "FROM given GROUP BY request, item, user"
    )


def _refuse_total(bench: Workbench) -> None:
    """A pivot table ends in a row of totals, which would count as one user with half of everything."""
    ((total, rows),) = bench.fetch("SELECT sum(label0), count(*) FILTER (label0 <> 0) FROM matched")
    if not total or rows < _FEWEST_ROWS_OF_A_TOTAL:
        return
    (key, user, is_matched, largest), (*_, second) = bench.fetch(
        "SELECT key, user, sampled_by IS NOT NULL, label0 FROM matched ORDER BY abs(label0) DESC LIMIT 2"
    )
    if is_matched or abs(largest) == abs(second) or not math.isclose(2 * largest, total, rel_tol=_ROUNDING):
        return
    if not (user and bench.fetch(f"SELECT 1 FROM logged WHERE user = {user} LIMIT 1")):
        row = f"the row {quoted(key)}" if key else "one row"
        raise InvalidInput(f"--labels: {row} is the sum of all others, and not in the log; remove that total")


def _summary(bench: Workbench, rate: float) -> Matching:
    rows, amounts, not_shown, repeats = Counter[str](), Counter[str](), Counter[str](), 0
    for fate, arm, count, amount, repeated in bench.fetch(
        "SELECT fate, arm, sum(copies), sum(abs(label0)), sum(repeats) FROM matched GROUP BY ALL"
    ):
        rows[fate] += count
        amounts[fate] += amount
        repeats += round(repeated)
        if fate == NOT_SHOWN:
            not_shown[arm] += amount
    excess = _beyond_sampling(bench, amounts[UNMATCHED], rate)
    return Matching(rows, repeats, excess + amounts[AMBIGUOUS], amounts[UNMATCHED] - excess, not_shown)


def _beyond_sampling(bench: Workbench, unmatched: float, rate: float) -> float:
    """The logged users' part of the unmatched amount. The rest is that of users who were sampled out."""
    if rate == 1 or not unmatched:
        return unmatched
    ((found, squares),) = bench.fetch(
        "SELECT coalesce(sum(amount), 0), coalesce(sum(amount * amount), 0) FROM ("
        "SELECT sum(abs(label0)) AS amount FROM matched "
        "WHERE NOT is_keyed AND sampled_by IS NOT NULL GROUP BY sampled_by)"
    )
    excess: float = rate * unmatched - (1 - rate) * found
    return excess if excess > _CHANCE_DEVIATIONS * math.sqrt((1 - rate) * squares) else 0
