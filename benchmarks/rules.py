"""Rules from a snapshot and from Redis, and `temperature`, against plain MMR in the library and over gRPC."""

import argparse
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

import slatewise
from benchmarks import commands
from benchmarks.callers import Callers
from benchmarks.data import candidates
from benchmarks.timing import micros, print_table, race, verdict
from benchmarks.variants import THREE_RULES
from slatewise.catalog import CatalogConfig, open_catalog
from tests.catalog.redis_servers import RedisServer
from tests.support.server import running_server

ITEMS, N, DIM, K = 10_000, 500, 128, 20
RULES = {
    "filters": [{"attribute": "price", "at_most": 80}],
    "boosts": [
        {"when": {"attribute": "promoted", "any_of": True}, "multiply": 1.2},
        {"attribute": "quality", "add": 0.2},
    ],
    "slots": [{"when": {"attribute": "advert", "any_of": True}, "positions": [3, 8]}],
    "quotas": [{"when": {"attribute": "age", "below": 7}, "min_share": 0.2}],
    "caps": [{"attribute": "brand", "max_count": 2}],
}
POLICIES = {
    "by id": {"catalog": "shop"},
    "rules": {"catalog": "shop", **RULES},
    "redis": {"catalog": "redis", **THREE_RULES},
    "inline": {},
    "temperature": {"temperature": 0.02},
}
TARGETS = [
    ("a filter, two boosts, a slot, a share and a cap, by id", "rules", "by id", 3),
    ("two caps and a quota, from cached Redis", "redis", "inline", 4),
    ("`temperature` 0.02, vectors inline", "temperature", "inline", 4),
]
"""What is timed, its policy, the plain policy that it is compared with, and the most that it may take."""


def stock(folder, redis):
    """Build a snapshot, and load Redis. Returns one request's scores, ids and vectors."""
    rng = np.random.default_rng(0)
    scores, vectors = candidates(ITEMS, DIM)
    attributes = {
        "price": rng.integers(100, 10_000, ITEMS) / 100,
        "quality": rng.random(ITEMS),  # All its digits, as a model writes them.
        "promoted": rng.random(ITEMS) < 0.1,
        "advert": rng.random(ITEMS) < 0.04,
        "age": rng.integers(60, size=ITEMS),
        "brand": np.char.add("brand-", rng.integers(15, size=ITEMS).astype(str)),
    }
    ids = rng.choice(ITEMS, N, replace=False)
    attributes["creator"] = np.char.add("creator-", rng.integers(40, size=ITEMS).astype(str))
    attributes["genre"] = np.char.add("genre-", rng.integers(12, size=ITEMS).astype(str))
    columns = {name: column.tolist() for name, column in attributes.items()}
    commands.write_items(folder / "items.parquet", np.arange(ITEMS), vectors, columns)
    commands.run("catalog", "build", folder / "items.parquet", "--out", folder / "shop")
    commands.run("catalog", "load", folder / "items.parquet", "--redis", redis.url)
    return scores[ids], ids, vectors[ids]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    seconds = 0.3 if parser.parse_args(argv).quick else 5
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = stack.enter_context(RedisServer(folder / "redis"))
        scores, ids, vectors = stock(folder, redis)
        catalogs = {"shop": {"path": str(folder / "shop")}, "redis": {"redis": redis.url, "cache_ttl": 3600}}
        server = stack.enter_context(running_server({"catalogs": catalogs, "policies": POLICIES}))
        callers = stack.enter_context(closing(Callers(server.address)))
        opened = {
            name: stack.enter_context(closing(open_catalog(CatalogConfig.from_mapping(config))))
            for name, config in catalogs.items()
        }
        calls = {}
        for name, fields in POLICIES.items():
            by_id = "catalog" in fields
            request = {"scores": scores, "k": K, **({"ids": ids} if by_id else {"embeddings": vectors})}
            request |= {"seed": "a visit"} if "temperature" in fields else {}
            policy, named = slatewise.Policy(**fields), request | {"policy_name": name}
            calls[name, "library"] = partial(
                slatewise.rerank, **request, policy=policy, catalog=opened.get(fields.get("catalog"))
            )
            slate = calls[name, "library"]()
            assert len(slate) == K
            for kind in RULES.keys() & fields.keys():
                without = calls[name, "library"](policy=slatewise.Policy(**fields | {kind: []}))
                assert without.ids != slate.ids, "every kind of rule must act"
            assert all((each.indices == slate.indices).all() for each in callers.slates(named).values())
            remote = callers.calls(named)
            calls |= {(name, way): remote[way] for way in ("gRPC bytes", "`Client`")}
        times = race(calls, seconds)

    rows = []
    for about, name, plain, most in TARGETS:
        for way in ("library", "gRPC bytes", "`Client`"):
            took, base = times[name, way], times[plain, way]
            target = f"{most}x: {verdict(took <= most * base)}"
            rows.append([about, way, micros(base), micros(took), f"{took / base:.1f}x", target])
    header = ["", "through", "plain MMR, µs", "with it, µs", "ratio", "target"]
    print_table(f"Rules and exploration at {N} x {DIM}, k = {K}", header, rows)


if __name__ == "__main__":
    main()
