"""Every field of the contract, through a real server. Expected values are worked from the definitions."""

import math

import numpy as np
import pytest
from grpc import StatusCode

import slatewise
from slatewise.engine.limits import Limits
from slatewise.engine.policy import Policy
from slatewise.service.wire.fields import delimited
from slatewise_client.v1 import rerank_pb2 as pb
from tests.service.calls import BATCH, RERANK, TWINS, connected, refusal, request
from tests.support.server import running_server

HALF = {"relevance_weight": 0.5}
TOPICS = {**TWINS, "attributes": {"topic": {"values": ["x", "x", "y"]}}}


def test_a_response_has_every_column(stub):
    response = stub.Rerank(request(k=2, policy=HALF))
    assert (response.indices, response.ids, response.numeric_ids) == ([0, 2], ["a", "c"], [])
    assert (response.scores, response.gains) == ([10, 0], [0.5, 0])
    measures = response.measures
    assert (measures.diversity, measures.baseline_diversity) == pytest.approx((1, 0), abs=1e-6)
    assert measures.relevance_retained == pytest.approx(1 / (1 + 0.9 / math.log2(3)))
    assert measures.overlap == 0.5
    assert not measures.HasField("intent_coverage")
    response.applied.ClearField("config_version")
    assert response.applied == pb.Applied(policy="default", strategy="mmr", relevance_weight=0.5)
    assert not response.notes
    assert not response.explanations


def test_ids_come_back_in_the_form_that_was_sent(stub):
    columns = {"scores": TWINS["scores"], "embeddings": TWINS["embeddings"]}
    numbers = [-(2**63), 0, 2**63 - 1]
    numeric = stub.Rerank(request({**columns, "numeric_ids": numbers}, exclude_ids=["0"]))
    assert (numeric.numeric_ids, numeric.ids) == ([numbers[0], numbers[2]], [])
    texts = ["007", "影片\0" * 50, "7"]
    assert stub.Rerank(request({**columns, "ids": texts}, exclude_ids=["7"])).ids == texts[:2]
    anonymous = stub.Rerank(request(columns))
    assert (anonymous.indices, anonymous.ids, anonymous.numeric_ids) == ([0, 1, 2], [], [])


@pytest.mark.parametrize(("fields", "length"), [({}, 3), ({"k": 0}, 0), ({"k": 1}, 1), ({"k": 2**32 - 1}, 3)])
def test_an_unset_k_differs_from_zero(stub, fields, length):
    response = stub.Rerank(request(**fields))
    assert len(response.indices) == len(response.scores) == len(response.gains) == length
    assert response.measures.HasField("diversity") == (length > 1)


def test_an_empty_request_gives_an_empty_slate(stub):
    response = stub.Rerank(pb.RerankRequest())
    assert (response.indices, response.applied.policy) == ([], "default")


@pytest.mark.parametrize(
    ("dtype", "data"),
    [
        (pb.DTYPE_UNSPECIFIED, np.array([1, 0, 1, 0, 0, 1], "<f4")),
        (pb.DTYPE_FLOAT16, np.array([1, 0, 1, 0, 0, 1], "<f2")),
        (pb.DTYPE_BFLOAT16, np.array([0x3F80, 0, 0x3F80, 0, 0, 0x3F80], "<u2")),
        (pb.DTYPE_INT8, np.array([9, 0, 9, 0, 0, -9], "i1")),
        (pb.DTYPE_BINARY, np.array([128, 128, 64], "u1")),
    ],
)
def test_every_dtype(stub, dtype, data):
    message = request(policy=HALF)
    message.candidates.embeddings.CopyFrom(pb.Matrix(dim=2, dtype=dtype, data=data.tobytes()))
    assert stub.Rerank(message).ids == ["a", "c", "b"]


def test_a_precomputed_matrix(stub):
    matrix = {"dim": 3, "values": [1, 1, 0, 1, 1, 0, 0, 0, 1]}
    policy = {**HALF, "similarity": [{"kind": "precomputed"}]}
    response = stub.Rerank(request({"scores": [10, 9, 0], "similarity_matrix": matrix}, policy=policy))
    assert response.indices == [0, 2, 1]


def test_history_brings_its_own_vectors(stub):
    history = {"ids": ["seen"], "embeddings": {"dim": 2, "values": [1, 0]}}
    response = stub.Rerank(request(history=history, policy={"relevance_weight": 0.4}, k=1, explain=True))
    assert response.ids == ["c"]
    assert (response.explanations[0].closest_position, response.explanations[0].closest_id) == (-1, "seen")


def test_pins_and_explanations(stub):
    response = stub.Rerank(request(pins=[{"id": "c", "position": 1}], explain=True))
    assert response.ids == ["c", "a", "b"]
    pinned, _, twin = response.explanations
    assert pinned == pb.Explanation(score_rank=3, rule="pin")
    assert (twin.score_rank, twin.closest_position, twin.closest_id, twin.rule) == (2, 2, "a", "")
    assert twin.similarity == pytest.approx(1)


def test_attributes_with_several_values_and_notes(stub):
    candidates = {**TWINS, "attributes": {"tag": {"values": ["x", "y", "y"], "counts": [2, 1, 0]}}}
    response = stub.Rerank(request(candidates, policy={"caps": [{"attribute": "tag", "max_count": 1}]}))
    assert response.ids == ["a", "c"]
    assert [(note.code, note.count) for note in response.notes] == [(pb.NOTE_CODE_SLATE_SHORT, 1)]
    assert response.notes[0].message


def test_intents_and_their_measures(stub):
    candidates = {**TOPICS, "success_probabilities": [0.8, 0.7, 0.5]}
    policy = {"strategy": "capacity", "intent_attribute": "topic", "relevance_weight": 0}
    response = stub.Rerank(request(candidates, k=2, intents={"x": 3, "y": 1}, policy=policy))
    assert response.ids == ["a", "c"]  # c adds 0.25 x 0.5, and b only 0.75 x 0.2 x 0.7
    measures = response.measures
    assert dict(measures.intent_shares) == {"x": 0.5, "y": 0.5}
    assert measures.intent_coverage == pytest.approx(1)
    assert measures.expected_value == pytest.approx(0.75 * 0.8 + 0.25 * 0.5)
    divergence = sum(p * math.log(p / (0.99 * 0.5 + 0.01 * p)) for p in (0.75, 0.25))
    assert measures.intent_divergence == pytest.approx(divergence)
    assert measures.fitted_homogeneity == pytest.approx(0, abs=0.01)


def test_applied_tells_the_weight_that_met_the_floor(stub):
    floored = request(k=2, policy={"relevance_weight": 0.2, "min_relevance_retained": 0.99})
    assert stub.Rerank(floored).applied.relevance_weight == pytest.approx(0.6)
    floored.k = 1
    assert stub.Rerank(floored).applied.relevance_weight == 0.2


def test_a_message_in_pieces_is_merged_as_protobuf_defines(raw):
    pieces = [
        request({"ids": [name], "scores": [score], "embeddings": {"dim": 2, "values": row}}, policy=HALF)
        for name, score, row in [("a", 10, [1, 0]), ("b", 9, [1, 0]), ("c", 0, [0, 1]), ("d", 99, [1, 1])]
    ]
    future_field = delimited(15, delimited(1, b"not an id"))
    wire = future_field.join(piece.SerializeToString() for piece in pieces) + delimited(8, b"d")
    assert pb.RerankResponse.FromString(raw.unary_unary(RERANK)(wire)).ids == ["a", "c", "b"]


def matrix(**fields):
    return {**TWINS, "embeddings": fields}


@pytest.mark.parametrize(
    ("message", "named"),
    [
        (request({**TWINS, "scores": [1, "NaN", 0]}), "scores: item 1"),
        (request({**TWINS, "scores": [1, 2]}), "2 scores"),
        (request({**TWINS, "numeric_ids": [1, 2, 3]}), "ids or numeric_ids"),
        (request(matrix(dim=2, values=[1] * 5)), "candidates.embeddings.values: 5 numbers"),
        (request(matrix(values=[1] * 6)), "candidates.embeddings.dim"),
        (request(matrix(dim=2, data="AAAA")), "candidates.embeddings: 3 bytes"),
        (request(matrix(dim=2, values=[1] * 6, data="AAAA")), "values or data"),
        (request(matrix(dim=2, values=[1] * 6, dtype="DTYPE_INT8")), "DTYPE_INT8"),
        (request(matrix(dim=2, data="AAAA", dtype=99)), "candidates.embeddings.dtype: 99"),
        (request(policy={"relevance_weight": 1.5}), "policy.relevance_weight"),
        (request(policy={"strategy": "mrr"}), "valid names: calibrated, capacity"),
        (request(policy={"caps": [{"attribute": "topic"}]}), "policy.caps[0].max_count"),
        (request(policy={"caps": [{}] * 33}), "policy.caps: 33 entries"),
        (request(policy={"caps": [{"attribute": "topic", "max_count": 1}]}), "topic"),
        (request(pins=[{}] * 1001), "max_pins"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_field(stub, message, named):
    code, details = refusal(stub.Rerank, message)
    assert code == StatusCode.INVALID_ARGUMENT
    assert named in details


def test_unknown_names_are_not_found(stub):
    code, details = refusal(stub.Rerank, request(policy_name="影" * 100_000))
    assert (code, details.endswith("valid names: default")) == (StatusCode.NOT_FOUND, True)
    assert refusal(stub.Rerank, request(policy={"catalog": "videos"}))[0] == StatusCode.NOT_FOUND


@pytest.mark.parametrize("method", [RERANK, BATCH])
def test_broken_bytes_are_the_callers_fault(raw, method):
    code, details = refusal(raw.unary_unary(method), b"\x0a\x7f broken")
    assert code == StatusCode.INVALID_ARGUMENT
    assert "not a valid slatewise.v1." in details


def test_one_bad_request_spoils_no_other(raw):
    requests = [
        request(k=1),
        request(policy_name="nobody"),
        request({"scores": ["NaN"]}),
        request(policy=HALF),
    ]
    wire = delimited(1, b"\xff") + pb.BatchRerankRequest(requests=requests).SerializeToString()
    results = pb.BatchRerankResponse.FromString(raw.unary_unary(BATCH)(wire)).results
    assert [result.error.code for result in results] == [3, 0, 5, 3, 0]
    assert [result.response.ids for result in results] == [[], ["a"], [], [], ["a", "c", "b"]]
    assert "nobody" in results[2].error.message


@pytest.mark.parametrize(("distinct", "slates"), [(False, [["a", "b"]] * 2), (True, [["a", "b"], ["c"]])])
def test_distinct_batches(stub, distinct, slates):
    answer = stub.BatchRerank(pb.BatchRerankRequest(requests=[request(k=2)] * 2, distinct=distinct))
    assert [result.response.ids for result in answer.results] == slates


def test_an_empty_batch(stub):
    assert stub.BatchRerank(pb.BatchRerankRequest()).results == []


def test_describe(stub):
    offer = stub.Describe(pb.DescribeRequest())
    assert offer.version == slatewise.__version__
    assert offer.strategies[:7] == ["mmr", "msd", "dpp", "ssd", "cover", "capacity", "calibrated"]
    assert "jaccard" in offer.similarities
    default = offer.policies["default"]
    assert (default.relevance_weight, default.similarity[0].kind) == (0.7, "cosine")
    assert not default.HasField("lookback")
    assert (offer.limits.max_candidates, offer.limits.max_message_bytes) == (100_000, 64 * 2**20)


@pytest.mark.parametrize(("settings", "message"), [(Policy, pb.Policy), (Limits, pb.Limits)])
def test_the_contract_and_the_engine_have_the_same_fields(settings, message):
    assert set(settings.__dataclass_fields__) == set(message.DESCRIPTOR.fields_by_name)


def test_an_error_says_which_policy_was_used():
    home = {"relevance_weight": 1, "filters": {"attribute": "adult", "any_of": True, "negate": True}}
    by_id = {"ids": ["a"], "scores": [1]}
    with running_server({"policies": {"home": home}}) as server, connected(server) as stub:
        implicit, named = (refusal(stub.Rerank, request(by_id, policy_name=name))[1] for name in ("", "home"))
    assert implicit.startswith("embeddings: ")
    assert implicit.endswith("; the policy was 'default', since the request has no policy_name")
    assert named.startswith("attributes['adult']: filters[0] needs it")
    assert named.endswith("; the policy was 'home'")
