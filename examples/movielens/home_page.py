"""A home page for one MovieLens user, under the rules of config.yaml, from a real server.

    python examples/movielens/home_page.py ml-latest-small --user 1

The data is GroupLens's, from https://grouplens.org/datasets/movielens/, and has terms of its own.
See F. Maxwell Harper and Joseph A. Konstan (2015), "The MovieLens Datasets: History and Context".
"""

import argparse
import csv
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from slatewise.cli.child_server import child_server
from slatewise_client import Client, Pin, Slate

FACTORS = 32
CANDIDATES = 500
PAGE = 20
RECENT = 2010
EDITORS_PICK = 1  # Toy Story


class Films:
    """The films that have ratings, and a scorer: the truncated SVD of who rated what (PureSVD)."""

    def __init__(self, folder: Path) -> None:
        ratings = np.loadtxt(folder / "ratings.csv", delimiter=",", skiprows=1)
        self.users, user_rows = np.unique(ratings[:, 0].astype(int), return_inverse=True)
        self.ids, film_rows = np.unique(ratings[:, 1].astype(int), return_inverse=True)
        self.rated = np.zeros((len(self.users), len(self.ids)), np.float32)
        self.rated[user_rows, film_rows] = 1
        self.vectors = np.linalg.svd(self.rated, full_matrices=False).Vh[:FACTORS].T
        votes = np.bincount(film_rows)
        stars = np.bincount(film_rows, ratings[:, 2]) / votes
        with (folder / "movies.csv").open(encoding="utf-8", newline="") as file:
            movies = {int(movie["movieId"]): movie for movie in csv.DictReader(file)}
        self.attributes = [
            attributes_of(movies[film], int(votes[row]), float(stars[row]))
            for row, film in enumerate(self.ids)
        ]

    def write_config(self, folder: Path) -> Path:
        """Copy the config to a folder, and build the catalog that it names beside it."""
        table = folder / "films.jsonl"
        with table.open("w", encoding="utf-8") as file:
            for film, vector, attributes in zip(self.ids, self.vectors, self.attributes, strict=True):
                print(json.dumps({"id": int(film), "embedding": vector.tolist(), **attributes}), file=file)
        build = [sys.executable, "-m", "slatewise", "catalog", "build", table, "--out", folder / "catalog"]
        subprocess.run(list(map(str, build)), check=True, stdout=subprocess.DEVNULL)
        return Path(shutil.copy(Path(__file__).with_name("config.yaml"), folder))

    def home_page(self, client: Client, user: int, visit: str) -> Slate:
        """The call carries only ids and scores. The same `visit` gives the same page."""
        rated = self.rated[self.users.searchsorted(user)]
        scores = self.vectors @ (rated @ self.vectors)
        # Rules choose among the candidates, so add the new and little known films that the scorer misses.
        wanted = np.array([film["hidden_gem"] or (film["year"] or 0) >= RECENT for film in self.attributes])
        wanted |= self.ids == EDITORS_PICK
        wanted[np.argsort(np.where(rated, np.inf, -scores))[:CANDIDATES]] = True
        return client.rerank(
            scores[wanted],
            ids=self.ids[wanted],
            k=PAGE,
            policy_name="home",
            exclude_ids=self.ids[rated > 0],
            pins=[Pin(EDITORS_PICK, 1, optional=True)],  # It is skipped for a user who has seen it.
            seed=f"{user}/{visit}",
            explain=True,
        )


def attributes_of(movie: dict[str, str], votes: int, stars: float) -> dict[str, Any]:
    """What the rules read. A series is guessed from the first two words of a title."""
    dated = re.search(r"\((\d{4})\)\s*$", movie["title"])
    year = int(dated[1]) if dated else None
    words = re.findall(r"[^\W\d]+", movie["title"].partition("(")[0].lower().replace(", the", ""))
    return {
        "title": movie["title"],
        "genres": movie["genres"].split("|"),
        "year": year,
        "decade": year and f"{year // 10}0s",
        "series": " ".join(words[:2]),
        "votes": votes,
        "stars": stars,
        "hidden_gem": 5 <= votes <= 15 and stars >= 4,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="A home page for one MovieLens user.")
    parser.add_argument("folder", type=Path, help="with movies.csv and ratings.csv, such as ml-latest-small")
    parser.add_argument("--user", type=int, default=1)
    parser.add_argument("--visit", default="1", help="any text; each gives its own draws")
    options = parser.parse_args()
    films = Films(options.folder)
    if options.user not in films.users:
        parser.error(f"--user: {options.user} has no ratings")
    with (
        tempfile.TemporaryDirectory() as scratch,
        child_server("--config", str(films.write_config(Path(scratch)))) as address,
        Client(address, timeout=30) as client,
    ):
        page = films.home_page(client, options.user, options.visit)

    rows = films.ids.searchsorted(page.ids or [])
    print(f" #  {'film':50}  boost  placed by")
    for position, (row, why) in enumerate(zip(rows, page.explanations, strict=True), 1):
        print(f"{position:2}  {films.attributes[row]['title']:50.50}  {why.boost:+.2f}  {why.rule}".rstrip())
    print("\nRules that acted:", ", ".join(f"{rule} {count}" for rule, count in page.rule_counts.items()))
    for note in page.notes:
        print(f"Note: {note.message}")


if __name__ == "__main__":
    main()
