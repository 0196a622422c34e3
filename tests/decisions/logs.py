"""Decision logs for tests: from a real server, or written directly where only the statistics matter."""

from contextlib import contextmanager

import numpy as np

from slatewise.decisions.reading import DecisionFolder
from slatewise.service.config import Config
from slatewise.service.decision_files import RotatingFiles, to_batch
from slatewise.service.provenance import Provenance
from slatewise_client import Client
from slatewise_client.v1 import rerank_pb2 as pb
from tests.support.server import running_server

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


def experiment(weights, salt="salt", **policies):
    """A config whose experiment "trial" has these arms."""
    arms = [{"policy": name, "weight": weight} for name, weight in weights.items()]
    return Config.from_mapping(
        {
            "policies": {name: policies.get(name, {}) for name in weights},
            "experiments": {"trial": {"salt": salt, "arms": arms}},
        }
    )


def write_slates(folder, config, slates, start=0):
    """Log slates, each a (request id, user, arm, shown ids), as served one second apart."""
    origins = {arm: Provenance.of(config, arm, "trial").to_json() for arm in config.policies}
    records = []
    for second, (request_id, user, arm, shown) in enumerate(slates, start):
        response = pb.RerankResponse(
            indices=np.arange(len(shown)),
            ids=shown,
            measures=pb.Measures(diversity=0.5, relevance_retained=1),
            applied=pb.Applied(policy=arm, experiment="trial"),
        )
        records.append(
            (second * 10**9, request_id, user, b"", response.SerializeToString(), b"", origins[arm])
        )
    files = RotatingFiles(folder, 2**32)
    files.append(to_batch(records))
    files.close()
