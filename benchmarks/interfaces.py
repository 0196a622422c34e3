"""Every variant and kind of catalog through the library, gRPC, both clients and the command line."""

import argparse
import statistics
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import slatewise
from benchmarks import commands
from benchmarks.callers import Callers, read
from benchmarks.timing import micros, print_table, race
from benchmarks.variants import THREE_RULES, variants
from slatewise.catalog import CatalogConfig, open_catalog
from slatewise_client import PackedVectors
from slatewise_client.calls import RerankCall
from tests.catalog.redis_servers import RedisServer
from tests.support.server import running_server


class Shape(NamedTuple):
    n: int
    dim: int
    k: int
    scores: str
    copies: int
    """Requests in the command's table."""

    def __str__(self):
        return f"{self.n:,} x {self.dim}, k = {self.k}, {self.scores} scores"


SHAPES = [
    Shape(30, 56, 6, "two peaks", 1_000),
    Shape(900, 200, 16, "descending", 20),
    Shape(50_000, 40, 20, "heavy tail", 3),
]
COMMAND, OWN_WORK, PLAIN = "`slatewise rerank`", "encode and decode, µs", "plain MMR"
INTERFACES = ["library", "gRPC bytes", "`Client`", "`AsyncClient`", COMMAND]
QUICK_COMMANDS = {"three rules", "hamming", "precomputed", "explain", "file catalog", "Redis, uncached"}
COMMANDS_A_PLAIN = 8  # a command takes a second, so plain MMR cannot take turns with each
STANDS_OUT, DIFFERS = 3, "ANOTHER SLATE"


def catalog_variants(ids):
    """As `variants` gives them, over the catalogs of `stocked`."""

    def by_id(catalog, **more):
        return {"embeddings": None, "ids": ids, "catalog": catalog, **more}

    return {
        "file catalog": by_id("float32"),
        "file catalog, float16": by_id("float16"),
        "file catalog, int8": by_id("int8"),
        "file catalog, ids as text": by_id("float32", ids=list(map(str, ids))),
        "file catalog, three rules": by_id("float32", **THREE_RULES),
        "Redis, cached": by_id("cached"),
        "Redis, cached, three rules": by_id("cached", **THREE_RULES),
        "Redis, uncached": by_id("uncached"),
    }


@contextmanager
def stocked(folder, ids, vectors, attributes):
    """By name, the configs of snapshots and of a running Redis that all hold these items."""
    items, dtypes = folder / "items.parquet", ("float32", "float16", "int8")
    commands.write_items(items, ids, vectors, attributes)
    for dtype in dtypes:
        commands.run("catalog", "build", items, "--dtype", dtype, "--out", folder / dtype)
    with RedisServer(folder / "redis") as redis:
        commands.run("catalog", "load", items, "--redis", redis.url)
        yield {dtype: {"path": str(folder / dtype)} for dtype in dtypes} | {
            name: {"redis": redis.url, "timeout": 30, "cache_ttl": seconds}
            for name, seconds in (("cached", 3600), ("uncached", 0))
        }


def for_client(request):
    vectors = request["embeddings"]
    if isinstance(vectors, slatewise.Vectors):
        return request | {"embeddings": PackedVectors(vectors.data, vectors.dim, vectors.dtype.name.lower())}
    return request


def agrees(expected, indices, gains):
    """Whether a slate, or each row of several, is the library's."""
    if indices.shape[-1:] != expected.indices.shape:
        return False
    return (indices == expected.indices).all() and np.allclose(gains, expected.gains, atol=1e-5)


class Interfaces:
    """Every way to a slate. A cell is a time over that of plain MMR, or says why there is none."""

    def __init__(self, stack, folder, catalogs, plain, shape):
        server = stack.enter_context(running_server({"catalogs": catalogs}))
        self.callers = stack.enter_context(closing(Callers(server.address, 5 if shape.n < 10_000 else 1)))
        self.opened = {
            name: stack.enter_context(closing(open_catalog(CatalogConfig.from_mapping(config))))
            for name, config in catalogs.items()
        }
        self.command = partial(commands.rerank, copies=shape.copies, catalogs=catalogs, folder=folder)
        self.plain, self.plain_calls = plain, self.calls(plain)
        self.plain_commands, self.commands_run = [], 0

    def calls(self, request):
        arguments = request | {"catalog": self.opened.get(request.get("catalog"))}
        return {"library": partial(slatewise.rerank, **arguments), **self.callers.calls(for_client(request))}

    def plain_times(self, seconds):
        times = race(self.plain_calls, seconds)
        times["`AsyncClient`"] /= self.callers.awaits
        in_micros = {name: f"{micros(each)} µs" for name, each in times.items()}
        return in_micros | {COMMAND: f"{statistics.median(self.plain_commands):.2f} s"}

    def cells(self, request, seconds, with_command):
        calls = self.calls(request)
        expected = calls["library"]()
        assert expected.measures.diversity is not None, "no vectors were found, so there is nothing to time"
        plain = {(PLAIN, name): call for name, call in self.plain_calls.items()}
        times = race(calls | plain, seconds)
        cells = {name: times[name] / times[PLAIN, name] for name in calls}
        for name, slate in self.callers.slates(for_client(request)).items():
            if not agrees(expected, slate.indices, slate.gains):
                cells[name] = DIFFERS
        cells[COMMAND] = self.command_cell(request, expected) if with_command else "not run"
        return cells

    def command_cell(self, request, expected):
        if lacking := commands.inexpressible(request):
            return f"takes no {lacking}"
        if self.commands_run % COMMANDS_A_PLAIN == 0:
            self.plain_commands.append(self.command(self.plain)[0])
        self.commands_run += 1
        seconds, indices, gains = self.command(request)
        return seconds / self.plain_commands[-1] if agrees(expected, indices, gains) else DIFFERS

    def own_work(self, request, seconds):
        """What a client does besides waiting."""
        request = for_client(request)
        reply = self.callers.bare(RerankCall(request, None).payload)
        times = race({OWN_WORK: lambda: read(RerankCall(request, None).answered(reply))}, seconds / 10)
        return {OWN_WORK: micros(times[OWN_WORK])}


def measure(shape, seconds, quick):
    """Cells by variant and column, under plain MMR's own times."""
    plain, listed = variants(shape.n, shape.dim, shape.k, shape.scores)
    changes = {name: change for name, (change, _) in listed.items()}
    ids, attributes = changes["numeric ids"]["ids"], changes["three rules"]["attributes"]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        catalogs = stack.enter_context(stocked(folder, ids, plain["embeddings"], attributes))
        interfaces = Interfaces(stack, folder, catalogs, plain, shape)
        rows = {}
        for name, change in (changes | catalog_variants(ids)).items():
            cells = interfaces.cells(plain | change, seconds, not quick or name in QUICK_COMMANDS)
            rows[name] = cells | interfaces.own_work(plain | change, seconds)
        return {PLAIN: interfaces.plain_times(seconds) | interfaces.own_work(plain, seconds)} | rows


def shown(cell):
    if isinstance(cell, str):
        return cell
    return f"**{cell:.1f}x**" if cell > STANDS_OUT else f"{cell:.1f}x"


def print_shape(shape, rows):
    columns = [*INTERFACES, OWN_WORK]
    print_table(
        f"{shape}: time as a multiple of plain MMR's ({shape.copies:,} requests a command)",
        ["", *columns],
        ([name, *(shown(cells[column]) for column in columns)] for name, cells in rows.items()),
    )


def print_worst(results):
    def worst(rows, interface):
        timed = [
            (cells[interface], name) for name, cells in rows.items() if not isinstance(cells[interface], str)
        ]
        return "; ".join(f"{name} {shown(ratio)}" for ratio, name in sorted(timed, reverse=True)[:3])

    print_table(
        "The widest gaps to plain MMR",
        ["", *results],
        ([interface, *(worst(rows, interface) for rows in results.values())] for interface in INTERFACES),
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one shape, and the command on a few variants")
    quick = parser.parse_args(argv).quick
    results = {}
    for shape in SHAPES[1:2] if quick else SHAPES:
        results[shape] = measure(shape, 0.02 if quick else 0.15, quick)
        print_shape(shape, results[shape])
    print_worst(results)
    if any(DIFFERS in cells.values() for rows in results.values() for cells in rows.values()):
        sys.exit(f"an interface did not give the library's slate: see {DIFFERS}")


if __name__ == "__main__":
    main()
