"""Decision logs for tests: from a real server, or written directly where only the statistics matter."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np

from slatewise.config.file import Config
from slatewise.config.provenance import Provenance
from slatewise.decisions.reading import DecisionFolder
from slatewise.service.decision_log import requests, slates
from slatewise.service.decision_log.blocks import MOST_RECORDS
from slatewise.service.decision_log.files import REQUESTS, SLATES, RotatingFiles
from slatewise.service.decision_log.slates import Entry, Source
from slatewise_client import Client
from slatewise_client.model.slate import Measures
from tests.support.server import running_server

RELEASED = Path(__file__).parent / "released"
"""A log in format 1. Users 0 to 39 each got a slate, and both arms got a `min_score` after user 19.

Then user 0 got a page of three carousels, and user 39's call was retried.
"""
NO_EXPERIMENT = Source("default", "", "", "")
ITEMS = 60
POLICIES = {
    "default": {"catalog": "items", "caps": [{"attribute": "genre", "max_count": 2}]},
    "plain": {"catalog": "items", "relevance_weight": 1},
    "dpp": {"catalog": "items", "strategy": "dpp", "relevance_weight": 0.4},
}
TWINS = {"a": [1, 0], "b": [1, 0], "c": [0.6, 0.8], "d": [0, 1]}


@contextmanager
def logging_server(folder, config=None, *flags):
    """A server and a client of it. The server is stopped gracefully, so the log is whole afterwards."""
    with running_server(config, "--decision-log", folder, *flags) as server:
        with Client(server.address, timeout=60) as client:
            yield server, client
        server.process.terminate()
        server.process.wait(60)


def logged(folder):
    return list(DecisionFolder(folder).decisions())


def logged_slates(folder):
    """Every slate's plain columns."""
    return [row for batch in DecisionFolder(folder).slates() for row in batch.to_pylist()]


def experiment(weights, salt="salt", **policies):
    """A config whose experiment "trial" has these arms."""
    arms = [{"policy": name, "weight": weight} for name, weight in weights.items()]
    return Config.from_mapping(
        {
            "policies": {name: policies.get(name, {}) for name in weights},
            "experiments": {"trial": {"salt": salt, "arms": arms}},
        }
    )


def entry(name, user="", source=NO_EXPERIMENT, shown=(), time=0, measures=None):
    """A slate as the log takes it. Its `name` is its request id."""
    measures = measures or Measures(0.5, 0.5, 1, 1)
    return Entry(time, f"{name}-{time}", name, 0, user, source, shown, True, (), measures)


def write_whole(files, names, size=0):
    """As a server does: a block of slates, and one of their requests, whose bytes do not compress."""
    provenance, random = Provenance.of(Config(), "default", "").to_json(), np.random.default_rng(0)
    files.append(SLATES, slates.encode(list(map(entry, names))))
    records = [(0, name, "", random.bytes(size), b"", b"", provenance, f"{name}-0") for name in names]
    files.append(REQUESTS, requests.encode(records))


def sources_of(config):
    """Of each arm of the experiment "trial"."""
    return {
        arm: Source(arm, "", "trial", Provenance.of(config, arm, "trial").design) for arm in config.policies
    }


def write_entries(folder, entries):
    files = RotatingFiles(folder, 10 * 2**30)
    for start in range(0, len(entries), MOST_RECORDS):
        files.append(SLATES, slates.encode(entries[start : start + MOST_RECORDS]))
    files.close()


def write_slates(folder, config, served, start=0):
    """Log slates, each a (request id, user, arm, shown ids), as served one second apart."""
    sources, timed = sources_of(config), enumerate(served, start)
    write_entries(
        folder,
        [
            entry(name, user, sources[arm], list(shown), second * 10**9)
            for second, (name, user, arm, shown) in timed
        ],
    )


EVEN = experiment({"new": 1, "old": 1}, old={"relevance_weight": 1})


def slates_of(arm, users, visits=2, shown=("x", "y")):
    return [
        (f"{arm}{user}-{at}", f"{arm}{user}", arm, shown) for user in range(users) for at in range(visits)
    ]


def clicks_on(slates, item="x"):
    return [f"{request_id},{item},1" for request_id, *_ in slates]
