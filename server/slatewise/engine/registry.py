"""The strategies and similarities that exist. Their kernels are imported only when they are used."""

import math
import traceback
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from slatewise_client.model.errors import InvalidInput


class Strategy(NamedTuple):
    """A module with the kernels that `kernels.strategy` describes."""

    module: str
    over_intents: bool = False
    """It reads intents, where the others read similarities."""
    similarities: tuple[str, ...] = ()
    """The only kinds that it can honour. Empty means any."""
    cone_power: float = 1.0
    """If all distances shrink by a factor f, differences between its gains shrink by f ** cone_power.

    The `robust` normalisation lowers λ to make up for that.
    """


class Reads(Enum):
    """The column that a similarity compares."""

    VECTORS = auto()
    BITS = auto()
    ATTRIBUTE = auto()
    MATRIX = auto()


class SimilarityKind(NamedTuple):
    """A module with the `compare` kernel that `kernels.space` describes."""

    module: str
    reads: Reads = Reads.VECTORS
    lowest: float = -1e290
    """No pair is less similar than this. The closer it is, the fewer pairs MMR compares."""
    zero_is_missing: bool = False
    """An all-zero vector stands for no vector."""
    is_inner_product: bool = False
    """The module has the `vectors` kernel too."""


def is_plug_in(entry: Strategy | SimilarityKind) -> bool:
    """Whether another package supplies it."""
    return not entry.module.startswith("slatewise.")


def load_failure(name: str, module: str, error: Exception) -> InvalidInput:
    """The refusal of a plug-in, with the place in its source that raised `error`."""
    if isinstance(error, SyntaxError) and error.filename:
        places, cause = [(error.filename, error.lineno)], error.msg
    else:
        places = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] == module.partition(".")[0]
        ]
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
    where = module
    if places:
        file, line = places[-1]
        where = f"{Path(*Path(file).parts[-2:])}, line {line}"  # Remote callers may see it, so it is short.
    return InvalidInput(f"plug-in {name!r} failed to load: {where}: {cause[:300]}")


Entry = TypeVar("Entry", Strategy, SimilarityKind)


class Registry(Mapping[str, Entry], Generic[Entry]):
    """The built-in entries, then those of installed packages' entry points in `group`."""

    def __init__(self, group: str, kind: type[Entry], **built_in: Entry) -> None:
        self._group = group
        self._kind: type[Entry] = kind
        self._built_in: dict[str, Entry] = built_in

    def __getitem__(self, name: str) -> Entry:
        if name in self._built_in:
            return self._built_in[name]
        point = _entry_points(self._group)[name]
        try:
            entry = point.load()
            if not isinstance(entry, self._kind):
                raise TypeError(f"{point.attr} is not a {self._kind.__name__}")
            _check_fields(entry)
        except Exception as error:
            raise load_failure(name, point.module, error) from error
        return entry

    def __iter__(self) -> Iterator[str]:
        return iter(self._built_in | _entry_points(self._group))

    def __len__(self) -> int:
        return len(self._built_in | _entry_points(self._group))


@cache
def _entry_points(group: str) -> dict[str, Any]:
    from importlib.metadata import entry_points  # This takes 20 ms, and most commands do not need it.

    return {point.name: point for point in entry_points(group=group)}


def _check_fields(entry: Strategy | SimilarityKind) -> None:
    if not isinstance(entry.module, str):
        raise TypeError(f"module must be a module's name, not {entry.module!r}")
    if isinstance(entry, Strategy):
        if not isinstance(entry.similarities, tuple):
            raise TypeError(f"similarities must be a tuple of names, not {entry.similarities!r}")
    elif not isinstance(entry.reads, Reads):
        raise TypeError(f"reads must be a member of Reads, not {entry.reads!r}")
    elif not isinstance(entry.lowest, Real) or not entry.lowest < math.inf:
        raise TypeError(f"lowest must be a number, not {entry.lowest!r}")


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
        "slatewise.engine.similarity.cosine", lowest=-1, zero_is_missing=True, is_inner_product=True
    ),
    dot=SimilarityKind("slatewise.engine.similarity.dot", zero_is_missing=True, is_inner_product=True),
    euclidean=SimilarityKind("slatewise.engine.similarity.euclidean", lowest=0),
    hamming=SimilarityKind("slatewise.engine.similarity.hamming", Reads.BITS, lowest=0),
    jaccard=SimilarityKind("slatewise.engine.similarity.jaccard", Reads.ATTRIBUTE, lowest=0),
    precomputed=SimilarityKind("slatewise.engine.similarity.precomputed", Reads.MATRIX),
)
