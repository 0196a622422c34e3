import pytest
from grpc import StatusCode

import slatewise_client as client
from slatewise_client.v1 import rerank_pb2 as pb

DOWN = (StatusCode.UNAVAILABLE, "going away")
SLATE = pb.RerankResponse(indices=[1])


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        (StatusCode.INVALID_ARGUMENT, "k: λ映画", client.InvalidInput),
        (StatusCode.NOT_FOUND, "policy_name: unknown", client.NotFound),
        (StatusCode.RESOURCE_EXHAUSTED, "overloaded: the queue is full", client.Overloaded),
        (StatusCode.RESOURCE_EXHAUSTED, "Received message larger than max", client.MessageTooLarge),
        (StatusCode.RESOURCE_EXHAUSTED, "local_rate_limited", client.Overloaded),
        (StatusCode.INTERNAL, "a bug", client.SlatewiseError),
    ],
)
def test_a_refusal_carries_the_servers_message_and_is_not_retried(connect, scripted, code, message, kind):
    scripted.script = [(code, message), SLATE]
    with pytest.raises(kind) as caught:
        connect(scripted.address).rerank([1, 2])
    error = caught.value
    assert (type(error), error.code, error.message, len(scripted.requests)) == (kind, code, message, 1)


@pytest.mark.parametrize("code", [StatusCode.UNAVAILABLE, StatusCode.CANCELLED])
def test_a_large_request_is_retried_until_it_is_answered(connect, scripted, code):
    scripted.script = [(code, "going away")] * 6 + [SLATE]
    assert connect(scripted.address).rerank(range(100_000)).indices.tolist() == [1]
    assert [len(request.candidates.scores) for request in scripted.requests] == [100_000] * 7


def test_retries_back_off_and_end_with_the_deadline(connect, scripted):
    scripted.script = [DOWN]
    with pytest.raises(client.TransientError):
        connect(scripted.address).rerank([1, 2], timeout=0.5)
    assert len(scripted.requests) <= 8


def test_an_outage_is_reported_as_one(connect, nobody):
    with pytest.raises(client.Unavailable, match="connect"):
        connect(nobody).describe(timeout=1)


@pytest.mark.parametrize("timeout", [0.05, 0, -1])
def test_a_silent_server_is_a_timeout(connect, scripted, timeout):
    scripted.script = ["hang"]
    with pytest.raises(client.DeadlineExceeded):
        connect(scripted.address, timeout=timeout).rerank([1, 2])


def test_a_call_has_a_deadline_by_default(scripted):
    with client.Client(scripted.address) as default:
        default.rerank([1, 2])
    assert scripted.seconds_left < 4


@pytest.mark.parametrize("timeout", [float("inf"), float("nan")])
def test_a_timeout_that_is_no_deadline_is_refused(connect, scripted, timeout):
    with pytest.raises(client.InvalidInput, match="timeout: must be at most"):
        connect(scripted.address).rerank([1, 2], timeout=timeout)


def test_metadata_reaches_the_server(connect, scripted):
    connect(scripted.address).rerank([1, 2], metadata=[("traceparent", "00-abc")])
    assert scripted.metadata["traceparent"] == "00-abc"


def test_a_reply_above_grpcs_default_limit_is_read(connect, scripted):
    scripted.script = [pb.RerankResponse(notes=[pb.Note(message="x" * 5_000_000)])]
    assert connect(scripted.address).rerank([1]).notes[0].message == "x" * 5_000_000


def test_a_note_from_a_newer_server_keeps_its_words(connect, scripted):
    scripted.script = [pb.RerankResponse(notes=[pb.Note(code=99, count=2, message="new")])]
    assert connect(scripted.address).rerank([1]).notes == [(client.NoteCode.UNSPECIFIED, 2, "new")]


@pytest.mark.parametrize(("metadata", "sent"), [({"id": "7"}, "7"), ([("id", "7")], "7"), (None, None)])
def test_metadata_is_pairs_a_mapping_or_unset(connect, scripted, metadata, sent):
    connect(scripted.address).rerank([1], metadata=metadata)
    assert scripted.metadata.get("id") == sent


@pytest.mark.parametrize("target", ["[::1]:{}", "ipv6:[::1]:{}", "dns:///[::1]:{}"])
def test_an_ipv6_target(connect, scripted, target):
    if scripted.ipv6_port is None:
        pytest.skip("needs an IPv6 loopback address")
    scripted.script = [SLATE]
    assert connect(target.format(scripted.ipv6_port)).rerank([1, 2]).indices.tolist() == [1]


def test_a_request_refused_before_it_is_sent_has_the_servers_code(connect, nobody):
    with pytest.raises(client.InvalidInput) as caught:
        connect(nobody).rerank([1, 2], k=-1)
    assert caught.value.code is StatusCode.INVALID_ARGUMENT
