"""Tallies blocks on several cores. A slate takes microseconds, so threads would queue for the GIL."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache

from slatewise.catalog import OpenCatalog
from slatewise.engine.errors import Unavailable
from slatewise.offline.tables.block import Block
from slatewise.offline.tuning.plan import Plan
from slatewise.offline.tuning.tally import Tally, tally_block


def cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tallies(
    blocks: Iterable[Block], plan: Plan, catalog: OpenCatalog | None, workers: int
) -> Iterator[Tally]:
    """Each block's tally, in order, so that sums do not depend on the number of `workers`."""
    blocks = iter(blocks)
    for block in blocks:  # the first runs here, which compiles each kernel once for all workers
        yield tally_block(block, plan, catalog)
        if workers > 1:
            yield from _in_workers(blocks, plan, workers)


def _in_workers(blocks: Iterator[Block], plan: Plan, workers: int) -> Iterator[Tally]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start)
    running: deque[Future[Tally]] = deque()
    try:
        for block in blocks:
            running.append(pool.submit(_tally, block.copy(0, len(block)), plan))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        yield from (each.result() for each in running)
    except BrokenProcessPool:
        raise Unavailable("a worker was killed, perhaps for want of memory; try fewer --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start() -> None:
    """Leave Ctrl-C to the parent, and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _tally(block: Block, plan: Plan) -> Tally:
    return tally_block(block, *_kept(plan))


@cache
def _kept(plan: Plan) -> tuple[Plan, OpenCatalog | None]:
    """A worker's first copy of the plan, on whose policies the engine caches its work, and the catalog."""
    return plan, plan.setup.open_catalog()
