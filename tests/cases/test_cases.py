"""Every case of the table, through a real server."""

import grpc
import pytest

from slatewise_client.v1 import rerank_pb2 as pb
from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.cases.table import REFUSALS, SLATES, VIDEOS, pins, textbook

TIMEOUT = 60


@pytest.fixture(scope="module")
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield RerankServiceStub(channel)


def check(case, response):
    assert list(response.ids) == case.ids
    assert list(response.scores) == [case.request.candidates.scores[index] for index in response.indices]
    for name, expected in case.figures.items():
        found = (
            list(getattr(response, name)) if isinstance(expected, list) else getattr(response.measures, name)
        )
        assert found == pytest.approx(expected, abs=1e-4), name


@pytest.mark.parametrize("case", SLATES.values(), ids=SLATES)
def test_slate(stub, case):
    check(case, stub.Rerank(case.request, timeout=TIMEOUT))


@pytest.mark.parametrize(("sent", "words"), REFUSALS.values(), ids=REFUSALS)
def test_refusal(stub, sent, words):
    with pytest.raises(grpc.RpcError) as refusal:
        stub.Rerank(sent, timeout=TIMEOUT)
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert all(word in refusal.value.details() for word in words)


def test_all_cases_in_one_batch(stub):
    requests = [sent for sent, _ in REFUSALS.values()] + [case.request for case in SLATES.values()]
    results = stub.BatchRerank(pb.BatchRerankRequest(requests=requests), timeout=TIMEOUT).results
    assert {result.error.code for result in results[: len(REFUSALS)]} == {3}
    for case, result in zip(SLATES.values(), results[len(REFUSALS) :], strict=True):
        assert result.HasField("response")
        check(case, result.response)


@pytest.mark.parametrize(("video", "gain"), [("1", -0.072), ("3", 0.350)])
def test_the_videos_second_step_gains(stub, video, gain):
    response = stub.Rerank(textbook(VIDEOS, 2, pins=pins(**{video: 2})), timeout=TIMEOUT)
    assert response.gains[1] == pytest.approx(gain, abs=5e-4)
