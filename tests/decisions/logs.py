"""Decision logs for tests: from a real server, or written directly where only the statistics matter."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np

from slatewise.decisions.reading import DecisionFolder
from slatewise.service.config import Config
from slatewise.service.decision_log import requests, slates
from slatewise.service.decision_log.blocks import MOST_RECORDS
from slatewise.service.decision_log.files import REQUESTS, SLATES, RotatingFiles
from slatewise.service.provenance import Provenance, parse_provenance
from slatewise_client import Client
from slatewise_client.v1 import rerank_pb2 as pb
from tests.support.server import running_server

RELEASED = Path(__file__).parent / "released"
"""A log in format 1. Users 0 to 39 each got a slate, and both arms got a `min_score` after user 19.

Then user 0 got a page of three carousels, and user 39's call was retried.
"""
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


def record(name, size=0):
    """A record with a request of so many bytes, which do not compress."""
    request = np.random.default_rng(list(name.encode())).bytes(size)
    return (0, name, "", request, b"", b"", Provenance.of(Config(), "default", "").to_json(), name, 0)


def write_records(files, records):
    """As a server does: each record's slate, and its whole request if it has one."""
    for start in range(0, len(records), MOST_RECORDS):
        part = records[start : start + MOST_RECORDS]
        files.append(SLATES, slates.encode(part, lambda provenance: parse_provenance(provenance).design))
        if whole := [record for record in part if record[requests.REQUEST] is not None]:
            files.append(REQUESTS, requests.encode(whole))


def write_slates(folder, config, served, start=0):
    """Log slates, each a (request id, user, arm, shown ids), as served one second apart."""
    origins = {arm: Provenance.of(config, arm, "trial").to_json() for arm in config.policies}
    records = []
    for second, (request_id, user, arm, shown) in enumerate(served, start):
        response = pb.RerankResponse(
            indices=np.arange(len(shown)),
            ids=shown,
            measures=pb.Measures(diversity=0.5, relevance_retained=1),
            applied=pb.Applied(policy=arm, experiment="trial"),
        ).SerializeToString()
        records.append(
            (second * 10**9, request_id, user, None, response, b"", origins[arm], f"s-{second}", 0)
        )
    files = RotatingFiles(folder, 2**32)
    write_records(files, records)
    files.close()


EVEN = experiment({"new": 1, "old": 1}, old={"relevance_weight": 1})


def slates_of(arm, users, visits=2, shown=("x", "y")):
    return [
        (f"{arm}{user}-{at}", f"{arm}{user}", arm, shown) for user in range(users) for at in range(visits)
    ]


def clicks_on(slates, item="x"):
    return [f"{request_id},{item},1" for request_id, *_ in slates]
