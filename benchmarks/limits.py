"""How time and memory grow, how long the largest allowed calls take, and how soon others are refused."""

import argparse
import bisect
import ctypes
import multiprocessing
import resource
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import slatewise
from benchmarks.data import candidates
from benchmarks.timing import print_table, race, verdict
from slatewise.engine.kernels.solve import solve, solve_long
from slatewise.engine.loading import warm_up

LONGEST = 2.5  # "about 2 s"
QUICK_REFUSAL = 0.25
SPARE_MEMORY = 512 * 2**20  # that a call may take beyond its input, under the cap


def _status(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def _capped(call, results):
    resource.setrlimit(resource.RLIMIT_AS, (_status("VmSize") + SPARE_MEMORY,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed memory, and seem to take none
    before, started = _status("RssAnon"), time.perf_counter()
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    try:
        outcome = call()
        refusal = next((str(each) for each in outcome if isinstance(each, Exception)), None)
    except slatewise.LimitExceeded as error:
        refusal = str(error)
    seconds = time.perf_counter() - started
    results.send((seconds, max(0, _status("VmHWM") - _status("RssFile") - before), refusal))


def capped(call):
    """Seconds, peak bytes and any refusal of a call, in a process with caps on its memory and time."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_capped, args=(call, sender))
    process.start()
    process.join()
    assert process.exitcode == 0, "the call broke its cap"
    return receiver.recv()


def growth():
    def single(n=2_000, dim=128, k=20, history=20, batch=1, **policy):
        scores, vectors = candidates(n, dim, "uniform")
        shown = {"ids": np.arange(history) + n, "embeddings": candidates(history, dim, seed=1)[1]}
        request = {"scores": scores, "embeddings": vectors, "k": k, "ids": np.arange(n), "history": shown}
        return lambda: slatewise.rerank_batch([request | policy] * batch)

    rows = []
    for strategy in ("mmr", "msd", "dpp", "ssd"):
        row = [strategy]
        for name, size in {"n": 20_000, "k": 200, "dim": 1_280, "history": 200, "batch": 10}.items():
            usual, larger = single(strategy=strategy), single(strategy=strategy, **{name: size})
            times = race({"usual": usual, "larger": larger}, 0.2)
            row.append(f"{times['larger'] / times['usual']:.1f}x, {capped(larger)[1] / 2**20:.0f} MB")
        rows.append(row)
    title = "Ten times the usual (2,000 x 128, k = 20, history 20): time over the usual, and working memory"
    print_table(title, ["", "n", "k", "dimensions", "history", "batch"], rows)


def hostile_requests():
    """By name, requests on which little work can be skipped. `k` is still to be chosen."""
    rng = np.random.default_rng(0)

    def flat(n, dim, **more):
        return {"scores": np.ones(n), "embeddings": rng.standard_normal((n, dim), np.float32), **more}

    def same(n, dim, **more):
        return {"scores": np.ones(n), "embeddings": np.ones((n, dim), np.float32), **more}

    def genres(n, each, kinds):
        return {"attributes": {"g": rng.integers(kinds, size=(n, each)).tolist()}}

    shown = {"ids": np.arange(10_000) + 10**6, "embeddings": rng.standard_normal((10_000, 64), np.float32)}
    soft = [{"attribute": "g", "max_count": 1, "window": window, "soft": True} for window in (0, 50, 200)]
    yield "mmr, all tied, 100,000 x 16", same(100_000, 16)
    yield "mmr, all tied, 100,000 x 160", same(100_000, 160)
    yield "mmr, all tied, 2,000 x 8,192", same(2_000, 8_192)
    yield "mmr, lookback 50", same(20_000, 64, lookback=50)
    yield "mmr, euclidean, all tied", same(50_000, 64, similarity="euclidean")
    yield (
        "mmr, jaccard of 20 values",
        same(50_000, 1, similarity={"kind": "jaccard", "attribute": "g"}, **genres(50_000, 20, 100)),
    )
    yield "msd, 100,000 x 160", flat(100_000, 160, strategy="msd")
    yield (
        "msd, float16",
        flat(100_000, 160, strategy="msd") | {"embeddings": np.ones((100_000, 320), np.float16)},
    )
    yield "dpp, 20,000 x 768", flat(20_000, 768, strategy="dpp")
    yield "dpp, lookback 50", flat(20_000, 64, strategy="dpp", lookback=50)
    yield (
        "ssd, 10,000 of history",
        flat(50_000, 64, strategy="ssd", lookback=50, ids=np.arange(50_000), history=shown),
    )
    yield "cover, 7,000 x 128", same(7_000, 128, strategy="cover")
    for strategy in ("capacity", "calibrated"):
        arguments = {"strategy": strategy, "intent_attribute": "g", "relevance_weight": 0, "capacity": 50}
        yield f"{strategy}, λ = 0", same(100_000, 1, **arguments, **genres(100_000, 3, 3))
    yield "λ = 1, all tied", {"scores": np.ones(100_000), "relevance_weight": 1}
    yield "soft caps that all give way", same(50_000, 16, caps=soft, explain=True, **genres(50_000, 2, 3))
    yield (
        "max_similarity",
        flat(20_000, 128, max_similarity=0.99, relevance_weight=1) | {"scores": np.arange(20_000.0)},
    )
    yield (
        "half the vectors missing",
        same(50_000, 16)
        | {
            "embeddings": np.ones((50_000, 16), np.float32)
            * (np.arange(50_000) % 2)[:, None].astype(np.float32)
        },
    )


def largest_allowed(request):
    """The largest k that is not refused at once. The search stops each try once it is admitted."""

    class Admitted(Exception):
        pass

    def admitted(k):
        def stop(*_):
            raise Admitted

        with mock.patch.object(solve, "call", stop), mock.patch.object(solve_long, "call", stop):
            try:
                slatewise.rerank(**request, k=k)
            except Admitted:
                return True
            except slatewise.LimitExceeded:
                return False

    return bisect.bisect_left(range(1, len(request["scores"]) + 1), True, key=lambda k: not admitted(k))


def slate_of(request, k):
    return [slatewise.rerank(**request, k=k)]


def worst_calls():
    rows = []
    for name, request in hostile_requests():
        largest = largest_allowed(
            request
        )  # which may leave no work for selection, so smaller ones are tried too
        tries = {
            k: capped(partial(slate_of, request, k)) for k in (largest >> halvings for halvings in range(5))
        }
        k, (seconds, memory, refusal) = max(tries.items(), key=lambda entry: entry[1][0])
        figures = [
            f"{k:,}",
            "ran out of work" if refusal else "served",
            f"{seconds:.2f}",
            f"{memory / 2**20:.0f}",
        ]
        rows.append([name, *figures, verdict(seconds <= LONGEST)])
    print_table(
        "The k that takes longest, of those that are given a try",
        ["request", "k", "outcome", "s", "MB", "about 2 s"],
        rows,
    )


def refusals():
    def ones(n, dim=8, **more):
        return {"scores": np.ones(n), "embeddings": np.ones((n, dim), np.float32), "k": 10, **more}

    ids = {"ids": np.arange(2_000)}
    requests = {
        "max_candidates": ones(1_000_000),
        "max_dimensions": ones(100, 80_000),
        "max_history": ones(2_000, history=np.arange(100_000), **ids),
        "max_pins": ones(2_000, pins={item: item + 1 for item in range(2_000)}, **ids) | {"k": None},
        "max_intents": ones(100, intents=dict.fromkeys(range(100_000), 1.0)),
        "max_attribute_values": ones(
            2_000, attributes={"g": [list(range(600))] * 2_000}, intent_attribute="g"
        ),
        "max_work": ones(100_000, 160) | {"k": None},
        "max_memory_bytes": ones(50_000, strategy="cover"),
    }
    calls = {name: [request] for name, request in requests.items()} | {"max_batch": [ones(100)] * 10_000}
    rows = []
    for name, batch in calls.items():
        seconds, memory, refusal = capped(lambda: slatewise.rerank_batch(batch))  # noqa: B023
        assert refusal is not None
        assert name in refusal
        rows.append(
            [name, f"{seconds * 1e3:.1f}", f"{memory / 2**20:.0f}", verdict(seconds <= QUICK_REFUSAL)]
        )
    print_table("Refusals past each limit", ["limit", "ms", "MB", f"under {QUICK_REFUSAL} s"], rows)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args(argv)
    warm_up()
    refusals()
    if not options.quick:
        growth()
        worst_calls()


if __name__ == "__main__":
    main()
