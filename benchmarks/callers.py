"""Three ways to call one server from Python: prepared bytes on a bare channel, and each client."""

import asyncio
from functools import partial

import grpc

from slatewise_client import AsyncClient, Client
from slatewise_client.calls import RerankCall

TIMEOUT = 60


def read(slate):
    """A client converts a column when it is first read, so a timed call reads those that a caller would."""
    return slate.indices, slate.ids, slate.explanations


class Callers:
    """`awaits` calls share an entry into the event loop, whose cost an asyncio program does not pay."""

    def __init__(self, address, awaits=5):
        self.awaits, self.runner = awaits, asyncio.Runner()
        self.sync, self.asyncio = Client(address, timeout=TIMEOUT), AsyncClient(address, timeout=TIMEOUT)
        self.channel = grpc.insecure_channel(address)
        self.bare = partial(self.channel.unary_unary("/slatewise.v1.RerankService/Rerank"), timeout=TIMEOUT)

    def slates(self, request):
        """The slate that each way gives."""
        call = RerankCall(request, None)
        return {
            "gRPC bytes": call.answered(self.bare(call.payload)),
            "`Client`": self.sync.rerank(**request),
            "`AsyncClient`": self.runner.run(self.asyncio.rerank(**request)),
        }

    def calls(self, request):
        """A function to time for each way. That of `AsyncClient` makes `awaits` calls."""

        async def awaited():
            for _ in range(self.awaits):
                read(await self.asyncio.rerank(**request))

        return {
            "gRPC bytes": partial(self.bare, RerankCall(request, None).payload),
            "`Client`": lambda: read(self.sync.rerank(**request)),
            "`AsyncClient`": lambda: self.runner.get_loop().run_until_complete(awaited()),
        }

    def close(self):
        self.sync.close()
        self.runner.run(self.asyncio.close())
        self.runner.close()
        self.channel.close()
