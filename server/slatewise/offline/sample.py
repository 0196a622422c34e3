"""A generated log of video recommendations, on which to try the commands. None of it is real.

Each viewer leans towards a few genres, and the scorer ranks by that leaning, so its top ten repeat
one genre. On a given visit the viewer wants one genre (the model of Peng et al. 2023), and the
label marks the good videos of that genre.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slatewise.offline.shown import GENERATED_BY, GENERATED_COLUMN
from slatewise.offline.tables.arrays import of_numbers, of_texts
from slatewise.offline.writers import written_columns

SUBJECTS = {
    "cooking": ("Sourdough", "Ramen", "Knife skills", "Curry"),
    "travel": ("Lisbon", "Night trains", "Patagonia", "Kyoto"),
    "music": ("Jazz piano", "Synthesizers", "Blues guitar", "Drumming"),
    "science": ("Black holes", "Octopuses", "Volcanoes", "Vaccines"),
    "sport": ("Bouldering", "Marathons", "Tennis", "Surfing"),
    "games": ("Chess openings", "Speedruns", "Board games", "Puzzles"),
    "history": ("Ancient Rome", "The Silk Road", "Vikings", "Printing"),
    "crafts": ("Woodturning", "Pottery", "Knitting", "Bookbinding"),
    "nature": ("Coral reefs", "Wolves", "Fungi", "Bird song"),
    "comedy": ("Stand-up", "Improv", "Sketches", "Silent comedy"),
}
FORMS = (
    "{} for beginners",
    "{} in ten minutes",
    "{}: five myths",
    "{}, explained",
    "{}: a deep dive",
    "{} up close",
)
ITEM_COLUMNS = ["title", "genre", "creator", "embedding"]
BATCH_COMPONENTS = 2**22


def holds_sample(path: Path) -> bool:
    """Whether a file has exactly the columns of a generated log, or of its table of items."""
    items = {"id", GENERATED_COLUMN, *ITEM_COLUMNS}
    bare_log = {"request_id", "id", "score", "label", GENERATED_COLUMN}
    return set(written_columns(path)) in (items, bare_log, items | bare_log)


class Sample:
    """A library of videos, and requests for `candidates` of them. The same arguments give the same rows."""

    def __init__(self, candidates: int = 100, dim: int = 32, seed: int = 0) -> None:
        self._candidates, self._seed = candidates, seed
        random = np.random.default_rng(seed)
        count = max(3000, 10 * candidates)
        self._subjects = random.integers(4 * len(SUBJECTS), size=count)
        self._genres = self._subjects // 4
        self._quality = random.normal(size=count)
        vectors = (
            random.normal(size=(len(SUBJECTS), dim))[self._genres]
            + 0.6 * random.normal(size=(4 * len(SUBJECTS), dim))[self._subjects]
            + 0.5 * random.normal(size=(count, dim))
        )
        self._vectors = np.round(vectors / np.sqrt(dim), 4)
        self._described = self._describe(random)

    def items(self, *, text: bool) -> pa.RecordBatch:
        """The videos, for a catalog. For a `text` format, vectors stay rounded float64, to print short."""
        components = pa.float64() if text else pa.float32()
        count, dim = self._vectors.shape
        offsets = of_numbers(np.arange(count + 1) * dim).cast(pa.int32())
        vectors = pa.ListArray.from_arrays(offsets, of_numbers(self._vectors.ravel()).cast(components))
        return self._described.append_column("embedding", vectors)

    def log(self, requests: int, *, text: bool) -> Iterator[pa.RecordBatch]:
        """The requests, with each one's candidates in score order."""
        items, random = self.items(text=text), np.random.default_rng([self._seed, 1])
        step = max(BATCH_COMPONENTS // max(self._vectors.shape[1], 64) // self._candidates, 1)
        for first in range(0, requests, step):
            numbers = np.arange(first, min(first + step, requests)) + 1
            visits = [self._visit(random) for _ in numbers]
            videos, scores, labels = map(np.concatenate, zip(*visits, strict=True))
            batch = items.take(of_numbers(videos))
            batch = batch.add_column(0, "request_id", of_numbers(np.repeat(numbers, self._candidates)))
            yield batch.add_column(2, "score", of_numbers(scores)).add_column(6, "label", of_numbers(labels))

    def _visit(
        self, random: np.random.Generator
    ) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.int64]]:
        leaning = random.dirichlet(np.full(len(SUBJECTS), 0.8))
        seen = random.choice(len(self._genres), 4 * self._candidates, replace=False)
        appeal = self._quality[seen] + random.normal(size=len(seen))
        scores = np.log(leaning[self._genres[seen]] + 1e-3) + 0.2 * appeal
        top = np.argsort(-scores)[: self._candidates]
        wanted = self._genres[seen[top]] == random.choice(len(SUBJECTS), p=leaning)
        liked = wanted & (random.random(len(top)) < 1 / (1 + np.exp(1.5 - appeal[top])))
        return seen[top], np.round(scores[top], 5), liked.astype(np.int64)

    def _describe(self, random: np.random.Generator) -> pa.RecordBatch:
        genres, subjects = list(SUBJECTS), [subject for four in SUBJECTS.values() for subject in four]
        count = len(self._genres)
        forms, creators = random.integers(len(FORMS), size=count), random.integers(1, 7, size=count)
        columns = {
            "id": (f"v{number:05}" for number in range(count)),
            "title": (
                FORMS[form].format(subjects[at]) for form, at in zip(forms, self._subjects, strict=True)
            ),
            "genre": (genres[at] for at in self._genres),
            "creator": (f"studio-{6 * at + each}" for at, each in zip(self._genres, creators, strict=True)),
            GENERATED_COLUMN: [GENERATED_BY] * count,
        }
        return pa.RecordBatch.from_arrays([of_texts(texts) for texts in columns.values()], list(columns))
