"""`slatewise demo --experiment`: serve two arms to simulated users, log the slates, and compare the arms."""

import csv
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slatewise.cli.progress import progress_bar
from slatewise_client import Client, Slate

GENERATED_BY = "slatewise demo"
CONFIG = """\
policies:
  top-k: {relevance_weight: 1}
  capacity: {strategy: capacity, relevance_weight: 0, intent_attribute: genre, capacity: 1}
experiments:
  home:
    salt: demo
    arms: [top-k, capacity]
"""
STORY = """\
Each simulated user follows the model of Peng et al. (2023). On each visit they
want one genre, which the scorer knows only as likelihoods, and they use at most
one item. The arm top-k shows the best scores, and capacity covers the genres."""
USERS, MEAN_VISITS = 2000, 3
ITEMS, GENRES, CANDIDATES, SLOTS = 600, 6, 60, 6


class _Visit(NamedTuple):
    request: dict[str, Any]
    pleases: np.ndarray[Any, Any]
    """For each candidate, whether the user would click it if they saw it."""


def serve_users(client: Client, labels: Path) -> None:
    """Ask for each visit's slate, and write down the first item of it that pleases the user."""
    with labels.open("w", newline="", encoding="utf-8") as file, progress_bar("Serving", USERS) as advance:
        table = csv.writer(file)
        table.writerow(["request_id", "id", "label", "generated_by"])
        for visits in _users():
            for visit, slate in zip(
                visits, client.rerank_batch(each.request for each in visits), strict=True
            ):
                if not isinstance(slate, Slate):
                    raise slate
                for index in slate.indices[visit.pleases[slate.indices]][:1]:
                    table.writerow(
                        [visit.request["request_id"], visit.request["ids"][index], 1, GENERATED_BY]
                    )
            advance(1)


def next_steps(folder: Path) -> list[str]:
    """Commands to try on the demo's files."""
    log, config, tuned = (shlex.quote(str(folder / name)) for name in ("decisions", "config.yaml", "tuned"))
    return [
        f"slatewise decisions show {log} user-1/visit-1",
        f"slatewise decisions replay {log} --config {config}    # edit the config first",
        f"slatewise tune {log} -k {SLOTS} --out {tuned}",
    ]


def _users() -> Iterator[list[_Visit]]:
    """Each user's visits. An item's score is its genre's likelihood times its chance of pleasing."""
    random = np.random.default_rng(0)
    genres = random.integers(GENRES, size=ITEMS)
    vectors = (np.eye(GENRES)[genres] + random.normal(scale=0.15, size=(ITEMS, GENRES))).astype(np.float32)
    chances = random.uniform(0.3, 0.7, ITEMS)

    def visit(user: int, number: int, likelihoods: np.ndarray[Any, Any]) -> _Visit:
        ids = random.choice(ITEMS, CANDIDATES, replace=False)
        request = {
            "ids": ids,
            "scores": likelihoods[genres[ids]] * chances[ids],
            "embeddings": vectors[ids],
            "attributes": {"genre": genres[ids]},
            "success_probabilities": chances[ids],
            "intents": dict(enumerate(likelihoods.tolist())),
            "k": SLOTS,
            "policy_name": "home",
            "experiment_key": f"user-{user}",
            "request_id": f"user-{user}/visit-{number}",
        }
        wanted = random.choice(GENRES, p=likelihoods)
        return _Visit(request, (genres[ids] == wanted) & (random.random(CANDIDATES) < chances[ids]))

    for user in range(1, USERS + 1):
        likelihoods = random.dirichlet(np.full(GENRES, 2.0))
        yield [visit(user, number + 1, likelihoods) for number in range(random.geometric(1 / MEAN_VISITS))]
