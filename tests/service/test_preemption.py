"""gRPC's threads are in Linux's batch class only while calls wait."""

import os
import sys
from contextlib import suppress

import psutil
import pytest

from slatewise_client.v1.rerank_pb2_grpc import RerankServiceStub
from tests.service.calls import TIMEOUT, request
from tests.service.stuck import stuck_server
from tests.support.server import eventually


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the class")
def test_they_yield_to_a_loop_that_is_behind_and_not_after_it_has_caught_up(tmp_path):
    def batch_threads():
        found = set()
        for thread in psutil.Process(server.process.pid).threads():
            with suppress(ProcessLookupError):
                found |= {thread.id} if os.sched_getscheduler(thread.id) == os.SCHED_BATCH else set()
        return found

    with stuck_server(tmp_path) as (server, opened, release):
        assert not batch_threads()
        futures = [RerankServiceStub(opened).Rerank.future(request(k=1)) for _ in range(50)]
        assert server.process.pid not in eventually(batch_threads)
        release()
        assert all(future.result(TIMEOUT).ids == ["a"] for future in futures)
        eventually(lambda: not batch_threads())
