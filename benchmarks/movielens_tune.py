"""Tunes on a MovieLens log, serves the recommended config, and compares the server's slates with rerank's."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import movielens_data
from slatewise.offline.tuning import wording
from slatewise.offline.tuning.intervals import Estimate
from slatewise_client import Client
from tests.support.server import running_server

K = 10


def slatewise(*arguments: object) -> None:
    subprocess.run(
        [sys.executable, "-m", "slatewise", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
    )


def write_tables(data: movielens_data.MovieLens, users: Sequence[movielens_data.User], folder: Path) -> None:
    """A log of ids, scores and held-out likes, and the movies that go into a catalog."""
    log = {
        "request_id": np.concatenate([np.full(len(user.scores), user.id) for user in users]),
        "id": np.concatenate([user.movie_ids for user in users]),
        "score": np.concatenate([user.scores for user in users]),
        "label": np.concatenate([user.labels for user in users]),
    }
    movies = {
        "id": data.movie_ids,
        "embedding": list(data.vectors),
        "title": data.titles,
        "genre": data.genres,
    }
    pq.write_table(pa.table(log), folder / "movielens.parquet")
    pq.write_table(pa.table(movies), folder / "movies.parquet")


def equal_slates(users: Sequence[movielens_data.User], folder: Path) -> int:
    """How many users get the same slate from a server and from `rerank`, under the recommended config."""
    config, slates = folder / "config.yaml", folder / "slates.parquet"
    slatewise("rerank", folder / "movielens.parquet", "-k", K, "--config", config, "--out", slates)
    offline = pq.read_table(slates)["id"].to_numpy().reshape(len(users), K).tolist()
    with running_server(config) as server, Client(server.address) as client:
        served = [client.rerank(user.scores, ids=user.movie_ids, k=K, timeout=30).ids for user in users]
    return sum(ours == list(theirs or ()) for ours, theirs in zip(offline, served, strict=True))


def print_figures(figures: dict[str, Any]) -> None:
    log, top_k = figures["log"], figures["top_k"]["held_out"]
    best = (figures["recommended"] or figures["top_k"])["held_out"]
    print(f"## `tune` on MovieLens ({log['held_out_requests']} held-out users, k = {K})\n")
    print(figures["summary"], end="\n\n")
    print("| measure | top-k | recommended | 95% interval of the change |\n|---|---|---|---|")
    for name, title in wording.TITLES.items():
        levels = " | ".join(wording.level(name, part[name]["mean"]) for part in (top_k, best))
        print(f"| {title} | {levels} | {wording.interval(name, Estimate(**best[name]))} |")
    print(f"| Catalog coverage | {top_k['coverage']['share']:.1%} | {best['coverage']['share']:.1%} | |")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a MovieLens folder, with ratings.csv and movies.csv")
    parser.add_argument("--out", type=Path, help="keep the log, the config and the report in this folder")
    parser.add_argument("--quick", action="store_true", help="only the first 100 users")
    options = parser.parse_args(argv)
    data = movielens_data.load(options.folder)
    users = data.users[:100] if options.quick else data.users
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        write_tables(data, users, folder)
        slatewise("catalog", "build", folder / "movies.parquet", "--out", folder / "catalog")
        flags = ("-k", K, "--catalog", folder / "catalog", "--intent-attribute", "genre", "--out", folder)
        slatewise("tune", folder / "movielens.parquet", *flags)
        print_figures(json.loads((folder / "figures.json").read_text()))
        equal = equal_slates(users, folder)
    print(f"\n| served slates equal to offline ones | target |\n|---|---|\n| {equal} | {len(users)} |")
    if equal < len(users):
        raise SystemExit("the server's slates differ from the offline ones")


if __name__ == "__main__":
    main()
