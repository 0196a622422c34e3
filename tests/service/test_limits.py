"""Messages that are small on the wire and huge once parsed."""

import time

import psutil
import pytest
from google.protobuf.internal.encoder import _VarintBytes
from grpc import StatusCode

from slatewise_client.v1 import rerank_pb2 as pb
from tests.service.calls import BATCH, RERANK, HeldCall, channel, connected, refusal, request
from tests.support.server import eventually, running_server

ENTRIES = 31 * 2**20  # of two bytes each, so just within the limit on a message


def delimited(number, payload):
    return _VarintBytes(number << 3 | 2) + _VarintBytes(len(payload)) + payload


def empties(number):
    return delimited(number, b"") * ENTRIES


def attribute(content):
    return delimited(1, delimited(5, delimited(1, b"topic") + delimited(2, content)))


FLOODS = {
    "candidates.ids": lambda: delimited(1, empties(1)),
    "candidates.numeric_ids": lambda: delimited(1, delimited(2, bytes(2 * ENTRIES))),
    "candidates.attributes": lambda: delimited(1, empties(5)),
    "candidates.attributes.value.values": lambda: attribute(empties(1)),
    "candidates.attributes.value.counts": lambda: attribute(delimited(2, bytes(2 * ENTRIES))),
    "history.ids": lambda: delimited(5, empties(1)),
    "policy.caps": lambda: delimited(4, empties(8)),
    "policy.filters.any_of": lambda: delimited(4, delimited(18, empties(2))),
    "policy.slots.when": lambda: delimited(4, delimited(21, empties(1))),
    "policy.slots.positions": lambda: delimited(4, delimited(21, delimited(2, bytes(2 * ENTRIES)))),
    "intents": lambda: empties(6),
    "pins": lambda: empties(7),
    "exclude_ids": lambda: empties(8),
    "unknown fields": lambda: empties(15),
}


@pytest.mark.parametrize("field", FLOODS)
def test_a_flood_of_tiny_entries_is_refused_by_name(raw, field):
    code, details = refusal(raw.unary_unary(RERANK), FLOODS[field]())
    assert code == StatusCode.INVALID_ARGUMENT
    assert details.startswith(f"{field}: ")
    assert "(max_" in details


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_DATA"), reason="needs Linux's prlimit")
def test_floods_are_refused_under_a_cap_on_memory():
    """Parsing any of these would take gigabytes."""
    with running_server(None, "--workers", 1) as server, channel(server) as opened:
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 2**29,) * 2)
        assert "(max_batch)" in refusal(opened.unary_unary(BATCH), empties(1))[1]
        assert "(max_pins)" in refusal(opened.unary_unary(RERANK), empties(7))[1]
        wire = delimited(1, FLOODS["policy.caps"]()) + delimited(1, request(k=1).SerializeToString())
        flood, sound = pb.BatchRerankResponse.FromString(opened.unary_unary(BATCH)(wire)).results
        assert "(max_memory_bytes)" in flood.error.message
        assert sound.response.ids == ["a"]


def test_a_batch_shares_one_budget_for_parsing(raw):
    many_intents = request(k=1, intents={str(number): 1 for number in range(10_000)})
    wire = delimited(1, many_intents.SerializeToString()) * 120
    results = pb.BatchRerankResponse.FromString(raw.unary_unary(BATCH)(wire)).results
    assert results[0].response.ids == ["a"]
    assert "(max_work)" in results[-1].error.message


@pytest.mark.parametrize("fault", [{"policy_name": "absent"}, {"history": {"scores": [1]}}], ids=str)
def test_refused_requests_leave_their_memory_to_the_rest_of_the_batch(fault):
    count = 4000
    bad = request({"ids": [f"item-{number}" for number in range(count)], "scores": [1] * count}, **fault)
    batch = pb.BatchRerankRequest(requests=[bad] * 17 + [request(k=1)] * 2)
    with running_server({"limits": {"max_memory_bytes": 2**20}}) as server, connected(server) as stub:
        results = stub.BatchRerank(batch).results
    assert len({result.error.message for result in results[:17]}) == 1
    assert "max_memory_bytes" not in results[0].error.message
    assert [result.response.ids for result in results[17:]] == [["a"], ["a"]]


def test_the_values_of_all_conditions_are_limited_together(stub):
    condition = pb.Condition(attribute="topic", any_of=["x"] * 7000)
    policy = pb.Policy(filters=[condition], boosts=[pb.Boost(when=[condition] * 2, add=1)])
    assert "any_of: 21000 values in all" in refusal(stub.Rerank, pb.RerankRequest(policy=policy))[1]


@pytest.mark.parametrize(
    "field",
    [
        field.name
        for field in pb.Policy.DESCRIPTOR.fields
        if field.message_type and "when" in field.message_type.fields_by_name
    ],
)
def test_the_limit_on_values_covers_every_kind_of_rule(stub, field):
    policy = pb.Policy(**{field: [{"when": [{"attribute": "topic", "any_of": ["x"] * 7000}]}] * 3})
    assert "any_of: 21000 values in all" in refusal(stub.Rerank, pb.RerankRequest(policy=policy))[1]


def test_a_batch_shares_one_budget_for_large_policies(stub):
    condition = pb.Condition(attribute="topic", any_of=["x" * 1000] * 400)
    message = pb.RerankRequest(policy=pb.Policy(filters=[condition]))
    first, second = stub.BatchRerank(pb.BatchRerankRequest(requests=[message] * 2)).results
    assert first.HasField("response")
    assert "(max_work)" in second.error.message


def test_fractions_that_a_rule_compares_as_values_are_charged_for(stub):
    prices = pb.Attribute(numbers=[index + 0.5 for index in range(900_000)], counts=[900_000])
    message = pb.RerankRequest(candidates=pb.Items(scores=[1], attributes={"price": prices}))
    message.policy.relevance_weight = 1
    message.policy.filters.add(attribute="price", at_least=1)
    assert stub.Rerank(message).indices == [0]
    message.policy.caps.add(attribute="price", max_count=1)
    assert "(max_work)" in refusal(stub.Rerank, message)[1]
    message.candidates.attributes["price"].values.append("1")
    assert "set values or numbers, not both" in refusal(stub.Rerank, message)[1]


def test_explanations_cannot_multiply_a_long_id(stub):
    count = 1000
    message = request({"scores": [1] * count, "embeddings": {"dim": 1, "values": [1] * count}}, explain=True)
    message.candidates.ids.extend(["x" * 2**22, *map(str, range(count - 2)), "y" * 2**22])
    message.policy.relevance_weight = 0.5
    message.history.ids.append("h" * 2**22)
    message.history.embeddings.CopyFrom(pb.Matrix(dim=1, values=[2]))
    message.policy.similarity.add(kind="dot")  # by which the history item is the closest to every pick
    assert "(max_memory_bytes)" in refusal(stub.Rerank, message)[1]


def test_the_largest_allowed_list_is_served(stub):
    message = pb.RerankRequest(k=2, policy=pb.Policy(relevance_weight=1))
    message.candidates.ids.extend(f"item-{number}" for number in range(100_000))
    message.candidates.scores.extend(range(100_000))
    assert stub.Rerank(message).ids == ["item-99999", "item-99998"]


def test_configured_limits():
    limits = {"max_candidates": 2, "max_batch": 1, "max_message_bytes": 1000}
    with running_server({"limits": limits}) as server, connected(server) as stub:
        assert "(max_candidates)" in refusal(stub.Rerank, request())[1]
        assert "(max_batch)" in refusal(stub.BatchRerank, pb.BatchRerankRequest(requests=[{}, {}]))[1]
        code, details = refusal(stub.Rerank, request(experiment_key="x" * 1000))
        assert code == StatusCode.RESOURCE_EXHAUSTED
        assert not details.startswith("overloaded")
        assert server.metrics()("slatewise_shed_total") == 0


def test_oversized_messages_are_counted_apart_from_calls_that_send_none():
    with running_server({"limits": {"max_message_bytes": 1000}}) as server, channel(server) as opened:
        assert HeldCall(opened).finish().exception().code() == StatusCode.CANCELLED
        silent = HeldCall(opened)
        eventually(lambda: server.metrics()("grpc_server_started_total") == 2)
        time.sleep(0.1)
        silent.future.cancel()
        silent.finish()
        eventually(lambda: server.metrics()("grpc_server_handled_total", grpc_code="Canceled") == 2)
        assert server.metrics()("slatewise_oversized_total") == 0

        for size in (1001, 2**21) * 10:
            assert refusal(opened.unary_unary(RERANK), bytes(size))[0] == StatusCode.RESOURCE_EXHAUSTED
        eventually(lambda: server.metrics()("grpc_server_handled_total") == 22)
        metrics = server.metrics()
        counted = metrics("slatewise_oversized_total")
        assert counted == metrics("grpc_server_handled_total", grpc_code="ResourceExhausted")
        assert counted == 20
