"""Both clients through a real server, with their own work shown apart, and each command's start-up time."""

import argparse
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

import slatewise
from benchmarks.callers import Callers, read
from benchmarks.commands import SLATEWISE, run, write_items
from benchmarks.data import candidates
from benchmarks.timing import micros, print_table, race
from slatewise.cli.main import COMMANDS
from slatewise_client.calls import RerankCall
from slatewise_client.v1 import rerank_pb2 as pb
from tests.support.server import running_server

DIM, K, USUAL = 128, 20, 500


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
    yield f"{USUAL} inline, column-major", *inline(USUAL, embeddings=np.asfortranarray(vectors[:USUAL]))
    yield f"{USUAL} inline, lists", *inline(USUAL, embeddings=vectors[:USUAL].tolist())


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


def measure(callers, request, stored, seconds):
    """Microseconds for the table's columns, once every caller has given the library's slate."""
    expected = slatewise.rerank(**{"embeddings": stored, **request}).indices
    for slate in callers.slates(request).values():
        np.testing.assert_array_equal(slate.indices, expected)
    call, remote = RerankCall(request, None), callers.calls(request)
    reply = callers.bare(call.payload)
    local = {"encode": partial(RerankCall, request, None), "decode": lambda: read(call.answered(reply))}
    times = race(local, seconds / 4) | race(remote, seconds)
    times["`AsyncClient`"] /= callers.awaits
    return map(micros, times.values())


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
        contenders = {"client": partial(RerankCall, request, None), "stubs": partial(with_stubs, **request)}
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
    quietly = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    times = race({name: partial(quietly, command) for name, command in commands.items()}, seconds)
    print_table(
        "Start-up", ["command", "median ms"], ([f"`{name}`", f"{times[name] * 1e3:,.0f}"] for name in times)
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer sizes and shorter timings")
    quick = parser.parse_args(argv).quick
    sizes, seconds = ((30, USUAL), 0.1) if quick else ((30, USUAL, 5_000, 50_000), 1.5)
    scores, vectors = candidates(sizes[-1], DIM)
    rows = list(scenarios(sizes, scores, vectors))
    with tempfile.TemporaryDirectory() as folder:
        items, catalog = Path(folder, "items.parquet"), Path(folder, "catalog")
        write_items(items, np.arange(len(vectors)), vectors, {})
        run("catalog", "build", items, "--out", catalog)
        with (
            running_server(None, "--catalog", catalog) as server,
            closing(Callers(server.address)) as callers,
        ):
            print_calls(callers, rows, seconds)
            print_batch(callers.sync, scores, seconds)
    print_encoding(rows[: 3 * len(sizes)], seconds / 4)
    print_start_up(10 * seconds)


if __name__ == "__main__":
    main()
