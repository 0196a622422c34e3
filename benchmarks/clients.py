"""Both clients through a real server, with their own work shown apart, and each command's start-up time."""

import argparse
import asyncio
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import slatewise
from benchmarks.data import candidates
from benchmarks.timing import micros, print_table, race
from slatewise.cli.main import COMMANDS
from slatewise_client import AsyncClient, Client
from slatewise_client.calls import Rerank
from slatewise_client.v1 import rerank_pb2 as pb
from tests.support.server import running_server

DIM, K, USUAL = 128, 20, 500
SLATEWISE = [sys.executable, "-m", "slatewise"]
AWAITS = 5
"""Calls for each entry into the event loop, whose cost an asyncio program does not pay for a call."""


def scenarios(sizes, scores, vectors):
    """Each row's name, the client's arguments, and the vectors that the catalog has for them, if by id."""

    def inline(n, **more):
        return {"scores": scores[:n], "embeddings": vectors[:n], "k": K, **more}, None

    def by_id(n, **more):
        return {"scores": scores[:n], "ids": np.arange(n), "k": K, **more}, vectors[:n]

    for n in sizes:
        yield f"{n:,} inline", *inline(n)
        yield f"{n:,} by id", *by_id(n)
        yield f"{n:,} by text id", *by_id(n, ids=list(map(str, range(n))))
    usual = vectors[:USUAL]
    matrices = {
        "float64": usual.astype(np.float64),
        "float16": usual.astype(np.float16),
        "int8": (usual * (127 / np.abs(usual).max())).astype(np.int8),
        "column-major": np.asfortranarray(usual),
        "lists": usual.tolist(),
    }
    for name, matrix in matrices.items():
        yield f"{USUAL} inline, {name}", *inline(USUAL, embeddings=matrix)
    yield f"{USUAL} inline, bits", *inline(USUAL, embeddings=usual > 0, similarity="hamming")
    yield f"{USUAL} by id, three rules", *by_id(USUAL, **rules())
    tags = {"tags": [[f"t{index % 7}", f"t{index % 11}"] for index in range(USUAL)]}
    yield (
        f"{USUAL} by id, lists of tags",
        *by_id(USUAL, attributes=tags, caps={"attribute": "tags", "max_count": 5}),
    )
    yield f"{USUAL} by id, 200 of history", *by_id(USUAL, history=np.arange(200))
    yield f"{USUAL} by id, 200 exclusions", *by_id(USUAL, exclude_ids=np.arange(200))
    yield f"{USUAL} by id, explain", *by_id(USUAL, explain=True)


def rules():
    return {
        "attributes": {
            "creator": np.arange(USUAL) % 60,
            "genre": [f"g{index % 12}" for index in range(USUAL)],
        },
        "caps": [
            {"attribute": "creator", "max_count": 2},
            {"attribute": "genre", "max_count": 1, "window": 3},
        ],
        "quotas": [{"attribute": "genre", "value": "g5", "min_count": 2}],
    }


def with_stubs(scores, k, embeddings=None, ids=None):
    """The peer: a careful caller of the generated stubs, with vectors as bytes and arrays made into lists."""
    request = pb.RerankRequest(k=k)
    request.candidates.scores.extend(scores.tolist())
    if embeddings is not None:
        request.candidates.embeddings.dim = embeddings.shape[1]
        request.candidates.embeddings.data = embeddings.tobytes()
    elif isinstance(ids, list):
        request.candidates.ids.extend(ids)
    else:
        request.candidates.numeric_ids.extend(ids.tolist())
    return request.SerializeToString()


class Callers:
    """Three ways to call one server: each client, and prepared bytes on a bare channel."""

    def __init__(self, address, runner):
        self.runner = runner
        self.sync, self.asyncio = Client(address, timeout=60), AsyncClient(address, timeout=60)
        self.channel = grpc.insecure_channel(address)
        self.bare = self.channel.unary_unary("/slatewise.v1.RerankService/Rerank")

    def awaited(self, request):
        async def calls():
            return [(await self.asyncio.rerank(**request)).indices for _ in range(AWAITS)]

        return self.runner.get_loop().run_until_complete(calls())[-1]

    def close(self):
        self.sync.close()
        self.runner.run(self.asyncio.close())
        self.channel.close()


def measure(callers, request, stored, seconds):
    """Microseconds for the table's columns, once both clients have given the library's slate."""
    expected = slatewise.rerank(**{"embeddings": stored, **request}).indices
    np.testing.assert_array_equal(callers.sync.rerank(**request).indices, expected)
    np.testing.assert_array_equal(callers.awaited(request), expected)
    call = Rerank(request, False)
    reply = callers.bare(call.payload, timeout=60)

    def decode():
        slate = call.answered(reply)
        return slate.indices, slate.ids, slate.explanations

    local = race({"encode": partial(Rerank, request, False), "decode": decode}, seconds / 4)
    remote = {
        "bare": partial(callers.bare, call.payload, timeout=60),
        "sync": lambda: callers.sync.rerank(**request).indices,
        "asyncio": partial(callers.awaited, request),
    }
    times = local | race(remote, seconds)
    times["asyncio"] /= AWAITS
    return [micros(times[name]) for name in ("encode", "decode", *remote)]


def print_calls(callers, rows, seconds):
    print_table(
        f"One call at a time from Python ({DIM} dimensions, k = {K}, median µs)",
        ["candidates", "encode", "decode", "round trip of prepared bytes", "`Client`", "`AsyncClient`"],
        ([name, *measure(callers, request, stored, seconds)] for name, request, stored in rows),
    )


def print_batch(client, scores, seconds):
    request = {"scores": scores[:USUAL], "ids": np.arange(USUAL), "k": K}
    times = race(
        {
            "alone": lambda: client.rerank(**request).ids,
            "batch": lambda: [slate.ids for slate in client.rerank_batch([request] * 32)],
        },
        seconds,
    )
    alone, batched = times["alone"] * 1e6, times["batch"] * 1e6 / 32
    print(f"\n{USUAL} by id: {alone:,.0f} µs a slate alone, and {batched:,.0f} µs in a `rerank_batch` of 32.")


def print_encoding(rows, seconds):
    table = []
    for name, request, _ in rows:
        contenders = {"client": partial(Rerank, request, False), "stubs": partial(with_stubs, **request)}
        ours, theirs = race(contenders, seconds).values()
        table.append([name, micros(ours), micros(theirs), f"{theirs / ours:.1f}x"])
    print_table(
        "Encoding, beside the generated stubs (median µs)", ["candidates", "client", "stubs", "ratio"], table
    )


def print_start_up(seconds):
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "python -c 'import slatewise_client'": [sys.executable, "-c", "import slatewise_client"],
        "slatewise --version": [*SLATEWISE, "--version"],
        **{f"slatewise {name} --help": [*SLATEWISE, name, "--help"] for name in COMMANDS},
    }
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    times = race({name: partial(run, command) for name, command in commands.items()}, seconds)
    print_table(
        "Start-up", ["command", "median ms"], ([f"`{name}`", f"{times[name] * 1e3:,.0f}"] for name in times)
    )


def build_catalog(vectors, folder):
    embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), DIM)
    pq.write_table(
        pa.table({"id": np.arange(len(vectors)), "embedding": embeddings}), folder / "items.parquet"
    )
    command = [*SLATEWISE, "catalog", "build", folder / "items.parquet", "--out", folder / "catalog"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder / "catalog"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer sizes and shorter timings")
    quick = parser.parse_args(argv).quick
    sizes, seconds = ((30, USUAL), 0.1) if quick else ((30, USUAL, 5_000, 50_000), 1.5)
    scores, vectors = candidates(sizes[-1], DIM)
    rows = list(scenarios(sizes, scores, vectors))
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        catalog = build_catalog(vectors, Path(folder))
        with (
            running_server(None, "--catalog", catalog) as server,
            closing(Callers(server.address, runner)) as callers,
        ):
            print_calls(callers, rows, seconds)
            print_batch(callers.sync, scores, seconds)
    print_encoding(rows[: 3 * len(sizes)], seconds / 4)
    print_start_up(10 * seconds)


if __name__ == "__main__":
    main()
