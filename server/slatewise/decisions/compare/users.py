"""An experiment's slates and outcomes, added up by user."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slatewise.config.file import Arm, Experiment
from slatewise.decisions.compare.ids import hashed
from slatewise.decisions.compare.inference import Mean, ratio_of_sums, total_over
from slatewise.decisions.compare.joined import COUNTED
from slatewise.decisions.compare.logged import Phase
from slatewise.decisions.compare.workbench import Workbench
from slatewise.offline.tables import arrays
from slatewise.offline.tables.source import literal

_UNLOGGED = pa.schema({"user": pa.int64(), "arm": pa.string()})
_NEGLIGIBLE_ERRORS = 0.25


class Coverage(NamedTuple):
    """What the slates and the users are made of."""

    first_time: int
    last_time: int
    without_ids: int
    without_request_id: int
    retried: int
    """Slates that a later one replaced: one for the same user, request id and part of a page."""
    unlogged_users: int
    """Users who have outcomes by key, and no slate in the log."""
    unseen_users: int
    """An estimate of the users who are neither in the log nor in the table, or 0 if too few to matter."""
    other_phase_users: int
    """Users who have outcomes by key, and slates only in another design or period."""
    untimed_outcomes: int
    """Outcomes by key that no slate ties to the period."""


class Users:
    """The table `users`. It needs `logged` and `matched`.

    A user whose outcomes name their key counts even if the log lacks them. A table that has only buyers then
    hides how many users each arm had, and a mean over the known users would be a mean per buyer. So each
    arm is then taken to have its share of all users.
    """

    def __init__(self, bench: Workbench, phase: Phase, labels: int, cap: float | None) -> None:
        self._bench = bench
        self._add_slates(phase)
        self._add_outcomes(labels, cap)
        self._add_unlogged(phase)
        totals = ("clicks", "clicked", *(f"label{at}" for at in range(labels)))
        bench.derive(
            "users",
            f"SELECT known.*, {', '.join(f'coalesce({name}, 0) AS {name}' for name in totals)}, "
            "earned.clicks IS NOT NULL AS is_listed "
            "FROM (FROM served UNION ALL BY NAME SELECT * EXCLUDE (row), 0 AS slates FROM unlogged) AS known "
            "LEFT JOIN earned USING (user)",
        )
        known = self.total("count(*)")
        unlogged = self.total("count(*) FILTER (slates = 0)").total()
        unseen, error = self._unseen(known.total(), unlogged, min(phase.design.shares.values()))
        self._scale_error = error / (known.total() + unseen)
        self.sizes: dict[str, float] = {
            arm: share * (known.total() + unseen) if unseen else known[arm]
            for arm, share in phase.design.shares.items()
        }
        (of_slates,) = bench.fetch(
            "SELECT min(time), max(time), count(*) FILTER (NOT has_ids), count(*) FILTER (request = 0), "
            "(SELECT count(*) FROM retried) FROM ours"
        )
        (of_outcomes,) = bench.fetch(
            "SELECT (SELECT count(*) FROM earned ANTI JOIN users USING (user)), "
            "(SELECT count(*) FROM matched WHERE is_keyed AND sampled_by IS NULL AND copies > 0)"
        )
        self.coverage = Coverage._make((*of_slates, unlogged, unseen, *of_outcomes))

    def total(self, aggregate: str) -> Counter[str]:
        """An aggregate over each arm's users."""
        rows = self._bench.fetch(f"SELECT arm, {aggregate} FROM users GROUP BY arm")
        return Counter({arm: round(total or 0) for arm, total in rows})

    def per_user(self, arm: str, label: str) -> Mean | None:
        """The mean of a label over all of an arm's users."""
        if self.coverage.unseen_users:
            mean = total_over(self.sizes[arm], partial(self._rows, arm, label, "1"))
            return mean._replace(scale_error=self._scale_error)
        return self.mean(arm, label, "1")

    def mean(self, arm: str, numerator: str, denominator: str) -> Mean | None:
        """The ratio of two sums over an arm's users, among those who add to the denominator."""
        return ratio_of_sums(partial(self._rows, arm, numerator, denominator))

    def _unseen(self, known: int, unlogged: int, smallest_share: float) -> tuple[int, float]:
        """How many users are in neither the log nor the table, and the standard error of that.

        It goes by capture and recapture: the table misses the same share of all users as of the logged ones.
        """
        found = self.total("count(*) FILTER (NOT is_listed)").total()
        # A small log may by chance have only buyers. Rows of 0 show that the table has others too.
        has_zeros = self.total("count(*) FILTER (is_listed AND label0 = 0)").total() > 0
        listed, unlisted = max(known - unlogged - found, 1), max(found, 0 if has_zeros else 0.5)
        # If they were all in the smallest arm, they would move its mean by at most so many standard errors.
        if unlogged * math.sqrt(unlisted / listed / (smallest_share * known)) <= _NEGLIGIBLE_ERRORS:
            return 0, 0
        unseen = math.ceil(unlogged * unlisted / listed)
        return unseen, unseen * math.sqrt(1 / listed + 1 / unlisted + 1 / unlogged)

    def _rows(self, arm: str, numerator: str, denominator: str) -> Iterator[NDArray[np.float64]]:
        columns = f"({numerator})::DOUBLE, ({denominator})::DOUBLE"
        query = f"SELECT {columns} FROM users WHERE arm = {literal(arm)} AND {denominator} > 0"
        for batch in self._bench.stream(query):
            yield np.column_stack([np.from_dlpack(column) for column in batch.columns])

    def _add_slates(self, phase: Phase) -> None:
        """Make `slates`, without those that were retried, and each user's totals of them in `served`."""
        bench = self._bench
        bench.define(
            "ours", f"SELECT *, hash(request, user, page_part) AS place FROM logged WHERE {phase.sql}"
        )
        bench.derive(
            "repeated", "SELECT place FROM ours WHERE request <> 0 GROUP BY place HAVING count(*) > 1"
        )
        bench.derive(
            "retried",
            "SELECT row FROM ours SEMI JOIN repeated USING (place) "
            "QUALIFY row_number() OVER (PARTITION BY place ORDER BY time DESC, row DESC) > 1",
        )
        bench.define("slates", "FROM ours ANTI JOIN retried USING (row)")
        measures = (
            f"sum({name}) AS {name}, count({name}) AS {name}_slates"
            for name in ("diversity", "relevance_retained")
        )
        bench.derive(
            "served",
            "SELECT user, min(policy) AS arm, count(*) AS slates, "
            f"{', '.join(measures)} FROM slates GROUP BY user",
        )

    def _add_outcomes(self, labels: int, cap: float | None) -> None:
        """Make `earned`, with each user's totals of the outcomes that count."""
        totals = [f"sum(label{at})" for at in range(labels)]
        if cap is not None:
            totals[0] = f"least({totals[0]}, {cap!r}::DOUBLE)"
        self._bench.derive(
            "earned",
            "SELECT user, any_value(key) AS key, "
            "sum(clicks)::BIGINT AS clicks, count(DISTINCT slate) FILTER (label0 > 0) AS clicked, "
            f"{', '.join(f'{total} AS label{at}' for at, total in enumerate(totals))} "
            f"FROM matched WHERE fate = '{COUNTED}' GROUP BY user",
        )

    def _add_unlogged(self, phase: Phase) -> None:
        """Make `unlogged`. Those users' arms follow from their keys, as they do in the server."""
        design = phase.design
        split = Experiment(design.salt, tuple(Arm(name, share) for name, share in design.shares.items()))
        self._bench.derive("unserved", "SELECT user, key FROM earned ANTI JOIN served USING (user)")
        seen = f"(FROM logged WHERE experiment = {literal(phase.experiment)})"

        def assigned() -> Iterator[pa.RecordBatch]:
            for batch in self._bench.stream(f"FROM unserved ANTI JOIN {seen} USING (user)"):
                keys = list(map(hashed(batch["key"]).texts.__getitem__, range(len(batch))))
                arms = arrays.of_texts(map(split.policy_for, keys))
                yield pa.RecordBatch.from_arrays([batch["user"], arms], schema=_UNLOGGED)

        self._bench.save("unlogged", _UNLOGGED, assigned())
