"""The log's slates as a table of numbers, with the experiments that served them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slatewise.config.experiment_design import Design
from slatewise.decisions.compare.ids import hashed
from slatewise.decisions.compare.workbench import Workbench
from slatewise.decisions.reading import Advance, DecisionFolder, nanoseconds_of
from slatewise.offline.tables import arrays
from slatewise.offline.tables.source import literal
from slatewise.service.decision_log import slates
from slatewise.service.decision_log.recorder import sampling_point
from slatewise_client.model.errors import InvalidInput, NotFound, quoted, unknown

_COPIED = (
    "experiment",
    "design_version",
    "policy",
    "page_part",
    "has_ids",
    "diversity",
    "relevance_retained",
)
_SCHEMA = pa.schema(
    [
        ("time", pa.int64()),
        ("in_period", pa.bool_()),
        ("request", pa.int64()),
        ("user", pa.int64()),
        ("items", pa.list_(pa.int32())),
        *map(slates.SCHEMA.field, _COPIED),
    ]
)
_MOST_POINTS = 20_000
_LATER_POINTS = 20
"""The rate is worked out from so many of a design's first users, and a few of each later batch."""
_UNLIKELY = 1e-3


class Phase(NamedTuple):
    """An experiment for as long as its design stayed the same, and its slates within the period."""

    experiment: str
    version: str
    design: Design
    slates: int
    rate: float
    """The share of the users that the log then covered."""

    @property
    def sql(self) -> str:
        """Whether a row of `logged` is one of those slates."""
        names = f"({literal(self.experiment)}, {literal(self.version)})"
        return f"(in_period AND (experiment, design_version) IS NOT DISTINCT FROM {names})"


def read_slates(bench: Workbench, folder: DecisionFolder, advance: Advance) -> list[Phase]:
    """Save every slate as `logged`. Those outside the period are kept, since they explain their outcomes."""
    designs: dict[str, str] = {}
    points = defaultdict[str, set[float]](set)

    def tables() -> Iterator[pa.RecordBatch]:
        for batch in folder.slates(advance):
            described = batch.select(["design_version", "design"]).drop_null()
            designs.update(zip(*described.to_pydict().values(), strict=True))
            numbers = _as_numbers(batch, folder)
            _add_points(
                points, batch.select(["design_version", "experiment_key"]).filter(numbers["in_period"])
            )
            yield numbers

    bench.save("logged", _SCHEMA, tables())
    served = bench.fetch(
        "SELECT experiment, design_version, count(*) FROM logged "
        "WHERE in_period AND experiment IS NOT NULL GROUP BY ALL ORDER BY min(time)"
    )
    if not served:
        raise folder.refusal("no experiment served a slate")
    return [
        Phase(name, version, Design.from_json(designs[version]), count, _rate(points[version]))
        for name, version, count in served
    ]


def choose_phase(phases: Sequence[Phase], experiment: str | None) -> Phase:
    """The named or only experiment, in the design that split the most slates among several arms.

    Designs are never pooled: an arm whose share rose on a day of many clicks would seem to win.
    """
    names = sorted({phase.experiment for phase in phases})
    if experiment is None and len(names) > 1:
        raise InvalidInput(f"--experiment: choose one of {', '.join(names)}")
    name = experiment or names[0]
    if name not in names:
        raise NotFound(unknown("--experiment", name, names))
    splits = [phase for phase in phases if phase.experiment == name and len(phase.design.shares) > 1]
    if not splits:
        raise InvalidInput(f"the experiment {quoted(name)} had only one arm with a weight above 0")
    return max(splits, key=lambda phase: phase.slates)


def _as_numbers(batch: pa.RecordBatch, folder: DecisionFolder) -> pa.RecordBatch:
    times = nanoseconds_of(batch)
    offsets, ids = arrays.lists(batch["ids"])
    columns = [
        arrays.of_numbers(times),
        arrays.of_flags(folder.in_period(times)),
        hashed(batch["request_id"]).column(),
        hashed(batch["experiment_key"]).column(),
        pa.ListArray.from_arrays(arrays.of_numbers(offsets.astype(np.int32)), hashed(ids).short_column()),
        *(batch[name] for name in _COPIED),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=_SCHEMA)


def _add_points(points: dict[str, set[float]], slates_in_period: pa.RecordBatch) -> None:
    """Add some users' sampling points to those of their design. The rate may have differed at other times."""
    versions, keys = slates_in_period.columns
    for version in versions.unique().drop_null():
        known = points[version.as_py()]
        most = _MOST_POINTS if len(known) < _MOST_POINTS else _LATER_POINTS
        known.update(
            map(sampling_point, keys.filter(pc.equal(versions, version))[:most].drop_null().to_pylist())
        )


def _rate(points: set[float]) -> float:
    """The server logs the users whose sampling points are below its rate, so the highest one reveals it."""
    highest = max(points, default=1)
    if highest ** len(points) > _UNLIKELY:
        return 1
    return highest * (len(points) + 1) / len(points)
