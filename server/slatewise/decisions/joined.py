"""An experiment's slates, joined to their clicks and added up by user. DuckDB does it, spilling to disk."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slatewise.decisions.reading import Decision, shown_ids
from slatewise.offline.files import CsvGuard, OutputFormat
from slatewise.offline.reading import DEFAULT_NAMES, Spelling
from slatewise.offline.shown import GENERATED_COLUMN
from slatewise.offline.tables import cells, roles
from slatewise.offline.tables.checks import ColumnCheck
from slatewise.offline.tables.source import Scratch, TableColumn, literal, trimmed
from slatewise.offline.tables.table import TableReader, open_table
from slatewise.offline.writers import ROW_GROUP_ROWS, write_table

SLATE_MEASURES = ("clicks", "clicked", "diversity", "relevance_retained")

_SLATES = pa.schema(
    {
        "design": pa.int32(),
        "arm": pa.string(),
        "time": pa.int64(),
        "request_id": pa.string(),
        "key": pa.string(),
        "shown": pa.list_(pa.string()),
        "has_ids": pa.bool_(),
        "diversity": pa.float64(),
        "relevance_retained": pa.float64(),
    }
)
_LABELS = pa.schema({"request_id": pa.string(), "id": pa.string(), "label": pa.float64()})
_SLATES_AT_ONCE = 4096


@dataclass
class Design:
    """An experiment for as long as its salt, its shares and its arms' policies stayed the same."""

    number: int
    experiment: str
    shares: dict[str, float]
    slates: int = 0
    policies: dict[str, dict[str, Any]] = field(default_factory=dict)


class Joined(NamedTuple):
    """What became of the slates and the clicks."""

    first_time: int
    last_time: int
    without_ids: int
    without_request_id: int
    retried: int
    """Slates whose user got a later one under the same request id."""
    ambiguous: int
    """Slates whose request id several users had."""
    clicks: int
    clicks_not_shown: int
    clicks_elsewhere: int
    """Clicks whose request is not among these slates."""


class ExperimentTables:
    """Add the slates and the labels, `join` one design, and then read its totals."""

    def __init__(self, scratch: Scratch) -> None:
        self._folder, self._database = scratch.folder, scratch.database
        self._database.execute("SET preserve_insertion_order = false")
        self._designs: dict[str, Design] = {}
        self._design_of: dict[tuple[str, str], Design] = {}

    def add_slates(self, decisions: Iterable[Decision]) -> list[Design]:
        """Keep the slates that an experiment served, and tell which designs did."""
        rows = filter(None, map(self._slate_row, decisions))
        parts = iter(lambda: list(islice(rows, _SLATES_AT_ONCE)), [])
        self._save(
            "logged", _SLATES, (pa.record_batch(list(zip(*part, strict=True)), _SLATES) for part in parts)
        )
        return list(self._designs.values())

    def add_labels(self, path: Path, names: dict[str, str], spelling: Spelling) -> str | None:
        """Check and keep a table's clicks, given its column `names` by role. Tells what generated it."""
        # A table of clicks may well have a user_id, which must not pass for the request's id.
        wanted = {
            "request": [names["request"]],
            "id": roles.names_for("id", names["id"]),
        }
        header = [*wanted.values(), *([[names["label"]]] if names["label"] else [])]
        with open_table(path, header, spelling) as table:
            columns = {
                role: roles.find_column(table, role, choices)
                or table.require(choices[0], f"name the right one with --{role}-column")
                for role, choices in wanted.items()
            }
            fields = {role: f"({cells.key(table, columns[role])})::VARCHAR" for role in ("request", "id")}
            label = _label_column(table, names["label"], columns.values())
            fields["label"] = cells.number(table, label) if label else "1::DOUBLE"

            def checked() -> Iterator[pa.RecordBatch]:
                for batch in table.scan(fields, ROW_GROUP_ROWS, None):
                    if label:
                        ColumnCheck(table, label, batch, "label").numbers(0, blank=0)
                    # Slates joined to their clicks have rows with no item, and these need none.
                    clicks = batch.filter(pc.greater(batch["label"], 0))
                    for role in ("request", "id"):
                        ColumnCheck(table, columns[role], clicks, role).keys()
                    yield clicks.select(list(fields)).rename_columns(_LABELS.names)

            self._save("labels", _LABELS, checked())
            marked = table.find(GENERATED_COLUMN)
            return next(iter(table.head(marked)), None) if marked else None

    def join(self, design: Design) -> Joined:
        """Make `slates`, with a row per request id that only one user had, and their totals in `users`."""
        # A table's cells are read without the spaces around them, so the log's ids must be too.
        self._database.execute(
            f"CREATE VIEW named AS SELECT * REPLACE ({trimmed('request_id')} AS request_id) "
            f"FROM logged WHERE design = {design.number}"
        )
        self._derive(
            "requests",
            "SELECT arg_max(slate, (time, slate)) AS slate, count(*) AS copies, "
            "min(hash(key)) <> max(hash(key)) AS ambiguous "
            "FROM named WHERE request_id <> '' GROUP BY request_id",
        )
        kept = "(FROM requests WHERE NOT ambiguous)"
        self._derive("slates", f"SELECT * EXCLUDE (shown) FROM named SEMI JOIN {kept} USING (slate)")
        # Items go by their hashes, one per row. DuckDB cannot spill lists of text as it can numbers.
        picks = "(SELECT slate, unnest(shown) AS id FROM named)"
        self._derive("picks", f"SELECT slate, hash({trimmed('id')}) AS item FROM {picks}")
        self._derive("clicks", "SELECT DISTINCT request_id, hash(id) AS item FROM labels")
        self._derive("matched", "SELECT slate, item FROM clicks JOIN slates USING (request_id)")
        self._derive(
            "hits",
            "SELECT slate, count(*) AS clicks "
            "FROM picks SEMI JOIN matched USING (slate, item) GROUP BY slate",
        )
        totals = ", ".join(
            f"coalesce(sum({name}), 0)::DOUBLE AS {name}, count({name})::DOUBLE AS {name}_slates"
            for name in SLATE_MEASURES
        )
        measured = (
            "SELECT arm, key, diversity, relevance_retained, coalesce(hits.clicks, 0) AS clicks, "
            "(coalesce(hits.clicks, 0) > 0)::INTEGER AS clicked FROM slates LEFT JOIN hits USING (slate)"
        )
        self._derive("users", f"SELECT arm, key, {totals} FROM ({measured}) GROUP BY arm, key")
        (served,) = self._fetch(
            "SELECT min(time), max(time), count(*) FILTER (NOT has_ids), "
            "count(*) FILTER (request_id = '') FROM named"
        )
        (repeated,) = self._fetch(
            "SELECT sum(copies - 1) FILTER (NOT ambiguous), sum(copies) FILTER (ambiguous) FROM requests"
        )
        ((given, matched, shown),) = self._fetch(
            "SELECT (SELECT count(*) FROM clicks), (SELECT count(*) FROM matched), "
            "(SELECT coalesce(sum(clicks), 0) FROM hits)"
        )
        clicks = (shown, matched - shown, given - matched)
        return Joined(*(int(figure or 0) for figure in (*served, *repeated, *clicks)))

    def count(self, what: str) -> Counter[str]:
        """An aggregate over each arm's users."""
        return Counter({arm: int(n) for arm, n in self._fetch(f"SELECT arm, {what} FROM users GROUP BY arm")})

    def user_totals(self, arm: str, measure: str) -> Iterator[NDArray[np.float64]]:
        """See `inference.UserTotals`."""
        query = f"SELECT {measure}, {measure}_slates FROM users WHERE arm = {literal(arm)}"
        for batch in self._database.sql(query).to_arrow_reader(ROW_GROUP_ROWS):
            yield np.column_stack([np.from_dlpack(column) for column in batch.columns])

    def exposure(self, groups: int, size: int) -> tuple[dict[tuple[str, int], Counter[int]], int]:
        """Deal each arm's users at random into groups of one size, and count what each group was shown.

        Gives, by arm and group, how many items were shown once, twice and so on; and the items in all.
        """
        order = "row_number() OVER (PARTITION BY arm ORDER BY hash(key), key) - 1"
        dealt = f"SELECT arm, key, ({order}) // {size} AS part FROM users QUALIFY part < {groups}"
        self._derive("dealt", dealt)
        self._derive("grouped", "SELECT slate, dealt.arm, part FROM slates JOIN dealt USING (arm, key)")
        self._derive("exposed", "SELECT arm, part, item FROM picks JOIN grouped USING (slate)")
        times = "SELECT arm, part, count(*) AS times FROM exposed GROUP BY arm, part, item"
        found: dict[tuple[str, int], Counter[int]] = {}
        for arm, part, shown, items in self._fetch(
            f"SELECT arm, part, times, count(*) FROM ({times}) GROUP BY ALL"
        ):
            found.setdefault((arm, part), Counter())[shown] = items
        ((population,),) = self._fetch("SELECT count(*) FROM (SELECT DISTINCT item FROM exposed)")
        return found, population

    def _slate_row(self, decision: Decision) -> tuple[Any, ...] | None:
        answered = decision.answered
        applied, measures = answered.applied, answered.measures
        if not applied.experiment:
            return None
        source = (applied.experiment, decision.provenance)
        design = self._design_of.get(source) or self._design_of.setdefault(source, self._design(decision))
        design.slates += 1
        if applied.policy not in design.policies:
            design.policies[applied.policy] = decision.origin.policy
        return (
            design.number,
            applied.policy,
            decision.time,
            decision.request_id,
            decision.experiment_key,
            shown_ids(answered),
            bool(answered.ids or answered.numeric_ids or not answered.indices),
            measures.diversity if measures.HasField("diversity") else None,
            measures.relevance_retained if answered.indices else None,
        )

    def _design(self, decision: Decision) -> Design:
        name, origin = decision.answered.applied.experiment, decision.origin
        identity = json.dumps([name, origin.salt, origin.shares, origin.arm_versions])
        return self._designs.setdefault(identity, Design(len(self._designs), name, origin.shares))

    def _save(self, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """Store rows as a view, in which `slate` numbers them."""
        with (self._folder / name).open("xb") as file:
            write_table(file, OutputFormat.PARQUET, schema, batches, CsvGuard.NONE)
        rows = f"read_parquet({literal(self._folder / name)}, file_row_number = true)"
        self._database.execute(
            f"CREATE VIEW {name} AS SELECT * RENAME (file_row_number AS slate) FROM {rows}"
        )

    def _derive(self, name: str, query: str) -> None:
        path = literal(self._folder / name)
        self._database.execute(f"COPY ({query}) TO {path} (FORMAT parquet, ROW_GROUP_SIZE 32768)")
        self._database.execute(f"CREATE VIEW {name} AS FROM read_parquet({path})")

    def _fetch(self, query: str) -> list[tuple[Any, ...]]:
        return self._database.sql(query).fetchall()


def _label_column(table: TableReader, name: str, keys: Collection[TableColumn]) -> TableColumn | None:
    """None if every row is a click: the user says so, or the table has no column that could say otherwise."""
    if not name:
        return None
    has_only_keys = all(column in keys for column in table.columns) and not any(table.left_out())
    if has_only_keys and name == DEFAULT_NAMES.label_column:
        return None
    advice = 'name the right one with --label-column, or pass --label-column "" if every row is a click'
    return table.require(name, advice)
