"""A generated video site. As a script, it builds the site's catalog in the folder given."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

GENRES = ("action", "comedy", "cooking", "documentary", "gaming", "music", "news", "sport")
VIDEOS = 5_000
CREATORS = 200
DIMENSIONS = 32
NEW_EVERY = 100
"""One video in so many is too new to be in the catalog."""


class World:
    """Videos that cluster by creator, and creators that cluster by genre. The same in every process."""

    def __init__(self) -> None:
        random = np.random.default_rng(0)
        self.creators = random.integers(CREATORS, size=VIDEOS)
        self.genres = self.creators % len(GENRES)
        self.vectors = (
            random.normal(size=(len(GENRES), DIMENSIONS))[self.genres]
            + 0.6 * random.normal(size=(CREATORS, DIMENSIONS))[self.creators]
            + 0.4 * random.normal(size=(VIDEOS, DIMENSIONS))
        )

    def build_catalog(self, folder: str) -> None:
        """Write the videos as a table, and run `slatewise catalog build` on it."""
        with tempfile.TemporaryDirectory() as scratch:
            table = Path(scratch, "videos.jsonl")
            table.write_text("".join(self._row(video) for video in range(VIDEOS) if video % NEW_EVERY))
            command = [sys.executable, "-m", "slatewise", "catalog", "build", str(table), "--out", folder]
            subprocess.run(command, check=True)

    def _row(self, video: int) -> str:
        row = {
            "id": video,
            "embedding": self.vectors[video].round(4).tolist(),
            "genre": GENRES[self.genres[video]],
            "creator": f"creator-{self.creators[video]}",
            "minutes": 1 + video % 60,
        }
        return f"{json.dumps(row)}\n"


if __name__ == "__main__":
    World().build_catalog(sys.argv[1])
