"""Send a generated site's page views to a server, at a steady rate, for a set time."""

import argparse
import contextlib
import math
import time

import numpy as np

from slatewise_client import Client, NotFound, RerankArguments, TransientError

from .world import GENRES, VIDEOS, World

CANDIDATES = 200
CAROUSELS_EVERY = 5
MISTAKE_EVERY = 50
BOOSTED_SHARE = 0.05
TIDE_SECONDS = 600
"""The scorer narrows and widens with this period, so that the dashboard's lines move."""


class Site:
    """A scorer that, like real ones, fills its top places with one kind of video."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._world = World()
        self._started = time.monotonic()
        self._random = np.random.default_rng(1)

    def view(self, number: int) -> None:
        """One page: a feed under the experiment, now and then carousels, and rarely a caller's mistake."""
        candidates = self._scored_candidates()
        typo = number % MISTAKE_EVERY == 0
        feed: RerankArguments = {
            **candidates,
            "k": 10,
            "policy_name": "home",
            "experiment_key": f"user-{number}",
        }
        self._client.rerank(**feed)
        if number % CAROUSELS_EVERY == 0:
            names = ("carousel", "carusel" if typo else "carousel")
            carousels = [{**candidates, "k": 12, "policy_name": name, "intents": None} for name in names]
            self._client.rerank_batch(carousels, distinct=True)
        if typo:
            feed["policy_name"] = "hoem"
            with contextlib.suppress(NotFound):
                self._client.rerank(**feed)

    def _scored_candidates(self) -> RerankArguments:
        world, random = self._world, self._random
        taste = random.dirichlet(np.full(len(GENRES), 0.7))
        focus = 2.5 - math.sin(2 * math.pi * (time.monotonic() - self._started) / TIDE_SECONDS)
        scores = focus * np.sqrt(taste)[world.genres] + 0.5 * random.normal(size=VIDEOS)
        if random.random() < BOOSTED_SHARE:
            scores[scores.argmax()] += 1000  # An editor's pick.
        best = np.argpartition(-scores, CANDIDATES)[:CANDIDATES]
        return {"scores": scores[best], "ids": best, "intents": dict(zip(GENRES, taste, strict=True))}


def main() -> None:
    """A page that fails is reported and not sent again, so a server can restart under the traffic."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="the server, as host:port or any gRPC target")
    parser.add_argument("--rate", type=float, default=50, help="page views a second, at most")
    parser.add_argument("--seconds", type=float, default=60, help="when to stop")
    options = parser.parse_args()
    if not (0 < options.rate < math.inf and 0 < options.seconds < math.inf):
        parser.error("--rate and --seconds must be finite and above 0")

    views, end = 0, time.monotonic() + options.seconds
    with Client(options.target) as client:
        site = Site(client)
        while (start := time.monotonic()) < end:
            try:
                site.view(views)
                views += 1
            except TransientError as error:
                print(f"no slate: {error}", flush=True)
            time.sleep(max(0, min(start + 1 / options.rate, end) - time.monotonic()))
    print(f"{views} page views")


if __name__ == "__main__":
    main()
