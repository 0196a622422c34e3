"""Measures blocks on several cores. A slate takes microseconds, so threads would queue for the GIL."""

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
from slatewise.offline.setup import require_reachable
from slatewise.offline.tables.block import Block
from slatewise.offline.tuning.measuring import SweepTotals, measure_block
from slatewise.offline.tuning.plan import SweepPlan
from slatewise_client.model.errors import Unavailable


def measure_blocks(
    blocks: Iterable[Block], plan: SweepPlan, catalog: OpenCatalog | None, workers: int
) -> Iterator[SweepTotals]:
    """Each block's totals, in order, so that sums do not depend on the number of `workers`."""
    blocks = iter(blocks)
    for block in blocks:
        yield measure_block(block, plan, catalog)
        if workers > 1:  # The first block has compiled each kernel once, for all the workers.
            yield from _in_workers(blocks, plan, catalog.version if catalog else "", workers)


def _in_workers(
    blocks: Iterator[Block], plan: SweepPlan, version: str, workers: int
) -> Iterator[SweepTotals]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    running: deque[Future[SweepTotals]] = deque()
    try:
        for block in blocks:
            running.append(pool.submit(_measure, block.copy(0, len(block)), plan, version))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        yield from (each.result() for each in running)
    except BrokenProcessPool:
        raise Unavailable("a worker was killed, perhaps for lack of memory; try fewer --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _measure(block: Block, plan: SweepPlan, version: str) -> SweepTotals:
    return measure_block(block, *_worker_state(plan, version))


@cache
def _worker_state(plan: SweepPlan, version: str) -> tuple[SweepPlan, OpenCatalog | None]:
    """Open the catalog once. Reuse the first copy of the plan too, since its policies are compiled.

    The parent has verified this `version` of a snapshot, so the workers share one mapping of it.
    """
    catalog = plan.setup.mapped().open_catalog()
    require_reachable(catalog)
    if catalog is not None and catalog.version != version:
        raise Unavailable(
            f"the catalog changed during the run, from {version} to {catalog.version}; run it again"
        )
    return plan, catalog
