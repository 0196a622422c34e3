"""The strategies and similarities that exist. Their kernels are imported only when they are used."""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from slatewise.engine.errors import InvalidInput


class Strategy(NamedTuple):
    """A module with the kernels and the `cost` that `strategies.run` describes."""

    module: str
    over_intents: bool = False
    """It reads intents, where the others read similarities."""
    similarities: tuple[str, ...] = ()
    """The only kinds that it can honour. Empty means any."""
    cone_power: float = 1.0
    """When all distances between items shrink f times, its gains differ f ** cone_power times less.

    `robust` makes up for that by lowering λ.
    """


class Reads(Enum):
    """The column that a similarity compares."""

    VECTORS = auto()
    BITS = auto()
    ATTRIBUTE = auto()
    MATRIX = auto()


class SimilarityKind(NamedTuple):
    """A module with the `compare` kernel and the `cost` that `similarity.space` describes."""

    module: str
    reads: Reads = Reads.VECTORS
    lowest: float = -1e290
    """No pair is less similar than this. The closer it is, the fewer pairs MMR compares."""
    zero_is_missing: bool = False
    """An all-zero vector stands for no vector."""
    recalls: bool = False
    """The module has the `recall` kernel too."""


def is_plug_in(entry: Strategy | SimilarityKind) -> bool:
    """Whether another package supplies it."""
    return not entry.module.startswith("slatewise.")


Entry = TypeVar("Entry", Strategy, SimilarityKind)


class Registry(Mapping[str, Entry], Generic[Entry]):
    """The built-in entries, then those of installed packages' entry points in `group`."""

    def __init__(self, group: str, kind: type[Entry], **built_in: Entry) -> None:
        self._group = group
        self._kind: type[Entry] = kind
        self._built_in: dict[str, Entry] = built_in

    @cached_property
    def _plug_ins(self) -> dict[str, Any]:
        from importlib.metadata import entry_points  # 20 ms that most commands do not need

        points = entry_points(group=self._group)
        return {point.name: point for point in points if point.name not in self._built_in}

    def __getitem__(self, name: str) -> Entry:
        if name in self._built_in:
            return self._built_in[name]
        point = self._plug_ins[name]
        try:
            entry = point.load()
        except Exception as error:
            raise InvalidInput(f"plug-in {name!r} ({point.value}) failed to load: {error!r}") from error
        if not isinstance(entry, self._kind):
            raise InvalidInput(f"plug-in {name!r} ({point.value}) is not a {self._kind.__name__}")
        return entry

    def __iter__(self) -> Iterator[str]:
        return iter((*self._built_in, *self._plug_ins))

    def __len__(self) -> int:
        return len(self._built_in) + len(self._plug_ins)


STRATEGIES = Registry(
    "slatewise.strategies",
    Strategy,
    mmr=Strategy("slatewise.engine.strategies.mmr"),
    msd=Strategy("slatewise.engine.strategies.msd"),
    dpp=Strategy("slatewise.engine.strategies.dpp", similarities=("cosine",), cone_power=0),
    ssd=Strategy("slatewise.engine.strategies.ssd", similarities=("cosine",), cone_power=0.5),
    cover=Strategy("slatewise.engine.strategies.cover", cone_power=0),
    capacity=Strategy("slatewise.engine.strategies.capacity", over_intents=True),
    calibrated=Strategy("slatewise.engine.strategies.calibrated", over_intents=True),
)

SIMILARITIES = Registry(
    "slatewise.similarities",
    SimilarityKind,
    cosine=SimilarityKind(
        "slatewise.engine.similarity.cosine", lowest=-1, zero_is_missing=True, recalls=True
    ),
    dot=SimilarityKind("slatewise.engine.similarity.dot", zero_is_missing=True, recalls=True),
    euclidean=SimilarityKind("slatewise.engine.similarity.euclidean", lowest=0),
    hamming=SimilarityKind("slatewise.engine.similarity.hamming", Reads.BITS, lowest=0),
    jaccard=SimilarityKind("slatewise.engine.similarity.jaccard", Reads.ATTRIBUTE, lowest=0),
    precomputed=SimilarityKind("slatewise.engine.similarity.precomputed", Reads.MATRIX),
)
