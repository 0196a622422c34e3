"""What diversity costs on real ratings: every strategy, through a real server, watched by a real Prometheus.

    python -m benchmarks.movielens FOLDER [--quick]

FOLDER holds MovieLens's ratings.csv and movies.csv. Exits with 1 if a target is missed.
"""

import argparse
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import movielens_arms, movielens_data, movielens_prometheus
from benchmarks.movielens_arms import DEFAULTS, TOP_K, Arm
from benchmarks.movielens_data import User
from benchmarks.timing import print_table, verdict
from slatewise_client import Client
from tests.support.server import running_server

K = 10
DISCOUNTS = 1 / np.log2(np.arange(K) + 2)
FIGURES = ("hit", "ndcg", "diversity", "retained", "coverage", "divergence")
HEADER = (
    "hit rate",
    "change",
    "nDCG",
    "change",
    "diversity",
    "change",
    "relevance retained",
    "genre coverage",
    "genre KL",
)

Outcomes = dict[str, NDArray[np.float64]]
"""Each of `FIGURES`, with an entry a user."""


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    users = movielens_data.load(options.folder).users[: 100 if options.quick else None]
    tables = movielens_arms.tables(options.quick)
    arms = {f"arm-{i}": arm for i, arm in enumerate(arm for table in tables.values() for arm in table)}
    config = {"policies": {name: arm.policy | {"intent_attribute": "genre"} for name, arm in arms.items()}}
    with (
        running_server(config) as server,
        movielens_prometheus.scraping(options.prometheus, server.admin_port) as prometheus,
        Client(server.address, timeout=60) as client,
    ):
        by_policy = {name: _serve(client, name, arm, users) for name, arm in arms.items()}
        scraped = prometheus.mean_diversity(slates=len(arms) * len(users))

    outcomes = {arms[name].label: outcome for name, outcome in by_policy.items()}
    top = outcomes[TOP_K.label]
    print(
        f"## MovieLens: {len(users)} users, k = {K}\n\nChanges are from the top k, ± a paired 95% interval."
    )
    for title, table in tables.items():
        print_table(title, ("", *HEADER), [(arm.label, *_cells(outcomes[arm.label], top)) for arm in table])
    targets = _targets(outcomes[DEFAULTS.label], top, _disagreement(by_policy, top, scraped))
    print_table("Targets", ("target", "figure", ""), [(*row, verdict(met)) for *row, met in targets])
    return 0 if all(met for *_, met in targets) else 1


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.movielens", description=__doc__.split("\n")[0]
    )
    parser.add_argument("folder", type=Path, help="a MovieLens folder, such as ml-latest-small")
    parser.add_argument("--quick", action="store_true", help="100 users, and one λ a strategy")
    parser.add_argument("--prometheus", default=shutil.which("prometheus"), help="default: the one on PATH")
    options = parser.parse_args(argv)
    for name in ("ratings.csv", "movies.csv"):
        if not (options.folder / name).is_file():
            parser.error(f"{options.folder} has no {name}")
    if options.prometheus is None:
        parser.error("prometheus is not on PATH; install it, or pass --prometheus")
    return options


def _serve(client: Client, policy_name: str, arm: Arm, users: list[User]) -> Outcomes:
    rows = []
    for user in users:
        slate = client.rerank(
            user.scores,
            user.vectors,
            ids=user.movie_ids,
            attributes={"genre": user.genres},
            intents=user.intents,
            success_probabilities=_chances(user, arm),
            k=K,
            policy_name=policy_name,
        )
        told = slate.measures
        served = (told.relevance_retained, told.intent_coverage, told.intent_divergence)
        rows.append((*_judge(user, slate.indices), *served))
    return dict(zip(FIGURES, np.array(rows, np.float64).T, strict=True))


def _chances(user: User, arm: Arm) -> NDArray[np.float64] | None:
    if arm.chances is None:
        return None
    floor, span = arm.chances
    return floor + span * (user.scores - user.scores.min()) / np.ptp(user.scores)


def _judge(user: User, picks: NDArray[np.int64]) -> tuple[float, float, float]:
    """Hit, nDCG and diversity, from the picks alone, so that they check the server's own measures."""
    liked = user.labels[picks]
    vectors = user.vectors[picks].astype(np.float64)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = (units @ units.T)[np.triu_indices(len(picks), 1)]
    return float(liked.any()), liked @ DISCOUNTS / DISCOUNTS[: len(user.held_out)].sum(), 1 - cosines.mean()


def _change(outcome: Outcomes, top: Outcomes, figure: str) -> tuple[float, float]:
    """The mean difference from the same user's top k, and half the width of its 95% interval."""
    differences = outcome[figure] - top[figure]
    return differences.mean(), 1.96 * differences.std(ddof=1) / np.sqrt(len(differences))


def _cells(outcome: Outcomes, top: Outcomes) -> list[str]:
    cells = []
    for figure in FIGURES[:3]:
        change = "" if outcome is top else "{:+.3f} ± {:.3f}".format(*_change(outcome, top, figure))
        cells += [f"{outcome[figure].mean():.3f}", change]
    return cells + [f"{outcome[figure].mean():.3f}" for figure in FIGURES[3:]]


def _disagreement(
    by_policy: dict[str, Outcomes], top: Outcomes, scraped: dict[tuple[str, str], float]
) -> float:
    """The largest gap between a mean diversity in Prometheus and the benchmark's own."""
    return max(
        abs(scraped[name, stage] - own["diversity"].mean())
        for name, outcome in by_policy.items()
        for stage, own in (("before", top), ("after", outcome))
    )


def _targets(defaults: Outcomes, top: Outcomes, disagreement: float) -> list[tuple[str, str, bool]]:
    rise, rise_noise = _change(defaults, top, "diversity")
    hits, hits_noise = _change(defaults, top, "hit")
    return [
        ("The defaults raise diversity", f"{rise / top['diversity'].mean():+.1%}", rise > rise_noise),
        ("The defaults lose no hits beyond noise", f"{hits:+.3f} ± {hits_noise:.3f}", hits + hits_noise >= 0),
        ("Prometheus has every mean diversity to 1e-5", f"{disagreement:.1e}", disagreement < 1e-5),
    ]


if __name__ == "__main__":
    sys.exit(main())
