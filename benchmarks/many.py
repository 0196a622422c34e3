"""`slatewise.rerank_many` beside a loop over pyversity, on candidates as a factor model gives them."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
import psutil
import pyversity

import slatewise
from benchmarks.data import candidates
from benchmarks.timing import print_table, verdict
from slatewise.engine.limits import cores

ITEMS, DIM, CANDIDATES, K, WEIGHT = 20_000, 64, 200, 10, 0.7
TASTES = 2_000
TARGET = 15


def recommendations(users):
    """Item factors, and each user's best items by inner product with their scores, as float32 and int32.

    A full search for every user would outlast the benchmark. So users share some thousands of lists, in
    random order, and each scores a list with noise of their own.
    """
    rng, (_, factors) = np.random.default_rng(0), candidates(ITEMS, DIM)
    tastes = factors[rng.integers(ITEMS, size=(min(TASTES, users), 3))].mean(axis=1)
    best = np.array([np.argpartition(factors @ -taste, CANDIDATES)[:CANDIDATES] for taste in tastes])
    affinity = np.array([factors[items] @ taste for items, taste in zip(best, tastes, strict=True)])
    scores, ids = np.empty((users, CANDIDATES), np.float32), np.empty((users, CANDIDATES), np.int32)
    for start in range(0, users, 1000):
        lists = rng.integers(len(tastes), size=min(1000, users - start))
        noisy = affinity[lists] + rng.standard_normal((len(lists), CANDIDATES), np.float32)
        order = np.argsort(-noisy, axis=1)
        scores[start : start + 1000] = np.take_along_axis(noisy, order, axis=1)
        ids[start : start + 1000] = np.take_along_axis(best[lists], order, axis=1)
    return scores, ids, factors


def loop_over_pyversity(scores, ids, factors):
    """pyversity does not normalise scores. It is handed them normalised, which is not timed."""
    return [
        own[pyversity.mmr(factors[own], row, k=K, diversity=1 - WEIGHT).indices]
        for row, own in zip(scores, ids, strict=True)
    ]


def loop_over_rerank(scores, ids, factors):
    return [
        slatewise.rerank(row, factors[own], ids=own, k=K).ids for row, own in zip(scores, ids, strict=True)
    ]


def best_seconds(call, rounds):
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def peak_growth(call):
    """The result, and the most that resident memory rose by while it was made, in bytes."""
    process = psutil.Process()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(call)
        while not wait([running], timeout=0.002).done:
            peak = max(peak, process.memory_info().rss)
    return running.result(), max(peak, process.memory_info().rss) - before


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    users, sample, rounds = (2_000, 200, 1) if parser.parse_args(argv).quick else (100_000, 10_000, 3)
    scores, ids, factors = recommendations(users)
    many = partial(slatewise.rerank_many, scores, factors, ids=ids, k=K, relevance_weight=WEIGHT)
    slatewise.rerank_many(scores[:10], factors, ids=ids[:10], k=K)  # Load the kernels.
    slates, growth = peak_growth(many)
    some = (scores[:sample], ids[:sample], factors)
    assert slates.ids[:sample].tolist() == loop_over_rerank(*some)

    scaled = (some[0] - some[0].min(axis=1, keepdims=True)) / np.ptp(some[0], axis=1, keepdims=True)
    rules = {
        "attributes": {"creator": np.arange(ITEMS) % 50},
        "caps": {"attribute": "creator", "max_count": 1},
    }
    sampled = f"timed on {sample:,} users and scaled up"
    peer = best_seconds(partial(loop_over_pyversity, scaled, *some[1:]), rounds) * users / sample
    ours = best_seconds(many, rounds)
    seconds = {
        f"a loop over pyversity, {sampled}": peer,
        f"a loop over `rerank`, {sampled}": best_seconds(partial(loop_over_rerank, *some), rounds)
        * users
        / sample,
        "`rerank_many` on one thread": best_seconds(partial(many, threads=1), rounds),
        f"`rerank_many` on {cores()} cores": ours,
        "the same with a cap on creators": best_seconds(partial(many, **rules), rounds),
    }
    print_table(
        f"MMR for {users:,} users x {CANDIDATES} candidates, {ITEMS:,} items x {DIM} dimensions, k = {K}",
        ["", f"seconds, best of {rounds}", "against pyversity"],
        [[name, f"{each:.2f}", f"{peer / each:.1f}x"] for name, each in seconds.items()],
    )
    output = (
        sum(array.nbytes for array in (slates.ids, slates.indices, slates.scores)) + 5 * slates.overlap.nbytes
    )
    given = scores.nbytes + ids.nbytes + factors.nbytes
    print(f"\nInput {given / 2**20:.0f} MiB, output {output / 2**20:.0f} MiB.")
    print(f"Resident memory rose by at most {growth / 2**20:.0f} MiB during the call, output included.")
    print(f"Target: {TARGET}x a loop over pyversity, {verdict(peer / ours >= TARGET)}.")


if __name__ == "__main__":
    main()
