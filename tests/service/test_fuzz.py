"""Whatever is sent, the outcome is a valid slate or a clear refusal.

The default run is quick and repeatable. For a longer one, with every array index checked:

    NUMBA_BOUNDSCHECK=1 FUZZ_ROUNDS=200000 FUZZ_SEED=7 pytest tests/service/test_fuzz.py --timeout 0
"""

import math
import os
import random
from collections import Counter

import grpc
import numpy as np
import pytest
import yaml
from google.protobuf.message import DecodeError
from grpc import StatusCode

from slatewise.config.file import parse_config
from slatewise.engine.keys import Keys
from slatewise.engine.limits import Budget
from slatewise.service.routes import Routes
from slatewise.service.servicer import describe
from slatewise.service.telemetry.metrics import Metrics
from slatewise.service.wire.columns import CandidateColumns
from slatewise.service.wire.decode import parse_request
from slatewise.service.wire.fields import delimited, text_keys
from slatewise.service.wire.size_precheck import charge_parsing
from slatewise_client.model.errors import InvalidInput
from slatewise_client.v1 import rerank_pb2 as pb
from tests.service import fuzzing
from tests.service.calls import BATCH, RERANK, TIMEOUT, build_catalog, channel
from tests.support.server import running_server

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "4000"))
SEED = os.environ.get("FUZZ_SEED", "0")
REFUSALS = {StatusCode.INVALID_ARGUMENT.value[0], StatusCode.NOT_FOUND.value[0]}


def rounds(count):
    """A generator for each round, so that a failure can be replayed from its number."""
    return ((number, random.Random(f"{SEED}/{number}")) for number in range(count))


def random_request(rng):
    message = fuzzing.sound_request(rng)
    for _ in range(rng.choice([0, 0, 1, 1, 3])):
        fuzzing.spoil_field(rng, message)
    wire = message.SerializeToString(deterministic=True)
    return fuzzing.spoil_bytes(rng, wire) if rng.random() < 0.2 else wire


def check_slate(wire, response):
    request = pb.RerankRequest.FromString(wire)
    candidates, indices = request.candidates, response.indices
    assert response.scores == [candidates.scores[index] for index in indices]
    ids = list(map(str, candidates.ids or candidates.numeric_ids))
    shown = list(map(str, response.ids or response.numeric_ids))
    assert shown == [ids[index] for index in indices if ids]
    assert len(set(shown or indices)) == len(indices) == len(response.gains)
    assert not set(shown) & {
        *request.exclude_ids,
        *request.history.ids,
        *map(str, request.history.numeric_ids),
    }
    wanted = min(len(candidates.scores), request.k if request.HasField("k") else math.inf)
    assert len(indices) == wanted or (len(indices) < wanted and response.notes)
    assert len(response.explanations) == request.explain * len(indices)
    measures = [value for _, value in response.measures.ListFields() if isinstance(value, float)]
    assert all(map(math.isfinite, [*response.gains, *measures]))


def check_result(wire, result):
    if result.HasField("response"):
        check_slate(wire, result.response)
    else:
        assert result.error.code in REFUSALS
        assert 10 < len(result.error.message.encode()) <= 1000
    return result.WhichOneof("result")


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("videos"), random.Random(0)
    vectors = {number: [rng.uniform(-1, 1) * (number % 7 > 0) for _ in range(5)] for number in range(200)}
    build_catalog(folder, vectors, topic=rng.choices(fuzzing.VALUES, k=len(vectors)))
    with running_server({"catalogs": {"videos": {"path": str(folder)}}}) as server, channel(server) as opened:
        yield server, opened


def test_requests(fuzzed):
    server, opened = fuzzed
    rerank, outcomes = opened.unary_unary(RERANK, None, pb.RerankResponse.FromString), Counter()
    for number, rng in rounds(ROUNDS):
        wire = random_request(rng)
        try:
            result = pb.BatchResult(response=rerank(wire, timeout=TIMEOUT))
        except grpc.RpcError as error:
            result = pb.BatchResult(error=pb.Error(code=error.code().value[0], message=error.details()))
        try:
            outcomes[check_result(wire, result)] += 1
        except AssertionError as failure:
            failure.add_note(f"round {number}\n{result}\n{server.logs('internal_error')}")
            raise
    assert min(outcomes["response"], outcomes["error"]) > ROUNDS / 5


def test_batches(fuzzed):
    batch = fuzzed[1].unary_unary(BATCH, None, pb.BatchRerankResponse.FromString)
    for _, rng in rounds(ROUNDS // 10):
        wires, distinct = [random_request(rng) for _ in range(rng.randrange(6))], rng.random() < 0.5
        whole = pb.BatchRerankRequest(distinct=distinct).SerializeToString()
        whole += b"".join(delimited(1, wire) for wire in wires)
        results = batch(whole, timeout=TIMEOUT).results
        for wire, result in zip(wires, results, strict=True):
            check_result(wire, result)
        shown = [
            str(each) for result in results for each in result.response.ids or result.response.numeric_ids
        ]
        assert not distinct or len(set(shown)) == len(shown)
        spoiled = batch.future(fuzzing.spoil_bytes(rng, whole), timeout=TIMEOUT)
        if spoiled.code() != StatusCode.INVALID_ARGUMENT:
            assert {result.error.code for result in spoiled.result().results} <= {0, *REFUSALS}


def reassembled(wire):
    """The request that the kernels make of these bytes, put together again. None if they refuse them."""
    try:
        charge_parsing(np.frombuffer(wire, np.uint8), Budget())
        columns = CandidateColumns(np.frombuffer(wire, np.uint8))
        message = parse_request(columns.rest)
    except InvalidInput:
        return None
    candidates = message.candidates
    keys = text_keys(columns.rest, 1, 1, len(candidates.ids))
    assert keys.tolist() == Keys.of(list(candidates.ids)).words.tolist()
    if len(columns.scores):
        candidates.scores.extend(columns.scores.tolist())
    if columns.words is not None:
        candidates.numeric_ids.extend(columns.words[:, 0].tolist())
    if columns.data is not None:
        candidates.embeddings.data = columns.data.tobytes()
    return message


def test_the_wire_kernels_agree_with_protobuf():
    unpacked = delimited(1, b"\x10\x81\x01" + b"\x19" + np.float64(0.5).tobytes())  # an id and a score
    large = pb.RerankRequest(candidates={"numeric_ids": range(-9, 3000), "scores": range(3000)})
    large.experiment_key = "x" * 70_000
    outcomes = Counter()
    for number, rng in rounds(ROUNDS):
        pieces = [random_request(rng), unpacked, large.SerializeToString() if number % 50 == 0 else b""]
        wire = b"".join(rng.choices([*pieces, random_request(rng)], k=rng.randint(1, 3)))
        wire = fuzzing.spoil_bytes(rng, wire) if rng.random() < 0.3 else wire
        ours = reassembled(wire)
        try:
            theirs = pb.RerankRequest.FromString(wire)
        except DecodeError:
            assert ours is None
            outcomes["refused"] += 1
            continue
        if ours is None:  # only a group, which is an unknown field, may be the reason
            theirs.DiscardUnknownFields()
            ours = reassembled(theirs.SerializeToString())
        assert ours.SerializeToString(deterministic=True) == theirs.SerializeToString(deterministic=True)
        outcomes["same"] += 1
    assert min(outcomes["same"], outcomes["refused"]) > ROUNDS / 10


CONFIG = {
    "catalogs": {"videos": {"path": "videos"}, "live": {"redis": "redis://db:6379/0", "timeout": 0.1}},
    "policies": {
        "default": {"catalog": "videos", "similarity": ["cosine", {"kind": "jaccard", "attribute": "tags"}]},
        "rules": {
            "relevance_weight": 0.5,
            "caps": [{"attribute": "topic", "max_count": 1, "window": 3, "soft": True}],
            "quotas": [{"attribute": "topic", "value": "x", "min_count": 1}],
        },
    },
    "experiments": {"home": {"salt": "spring", "arms": [{"policy": "default", "weight": 9}, "rules"]}},
    "limits": {"max_batch": 10, "max_work": 10**9},
}


def test_configs():
    outcomes = Counter()
    for _, rng in rounds(ROUNDS // 4):
        as_text = rng.random() < 0.5
        data = CONFIG if as_text else fuzzing.spoil_setting(rng, CONFIG)
        content = yaml.safe_dump(data, default_flow_style=rng.random() < 0.5, sort_keys=False).encode()
        content = fuzzing.spoil_bytes(rng, content, fuzzing.YAML_PIECES) if as_text else content
        try:
            config = parse_config(content, "fuzz.yaml")
        except InvalidInput as error:
            outcomes["refused", str(error).startswith("fuzz.yaml: ")] += 1
            continue
        outcomes["accepted"] += 1
        assert all(each.policy_for("user") in config.policies for each in config.experiments.values())
        unbound = {name: policy.to_mapping() | {"catalog": None} for name, policy in config.policies.items()}
        servable = type(config)({}, unbound, config.experiments, config.limits)
        assert describe(Routes(servable, {}, Metrics())).policies.keys() == config.policies.keys()
    assert outcomes.keys() == {"accepted", ("refused", True)}
