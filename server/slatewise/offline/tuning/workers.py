"""Measures blocks on several threads. Nearly all of the time is spent in kernels that release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from slatewise.offline.tables.block import Block
from slatewise.offline.tuning.measuring import SweepTotals


def measure_blocks(
    blocks: Iterable[Block], measure: Callable[[Block], SweepTotals], workers: int
) -> Iterator[SweepTotals]:
    """Each block's totals, in order, so that sums do not depend on the number of `workers`.

    Unlike `Executor.map`, it reads only a few blocks ahead, so memory does not grow with the log.
    """
    pool = ThreadPoolExecutor(workers, "slatewise")
    running: deque[Future[SweepTotals]] = deque()
    try:
        for block in blocks:
            running.append(pool.submit(measure, block))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        yield from (each.result() for each in running)
    finally:
        pool.shutdown(cancel_futures=True)
