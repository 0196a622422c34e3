"""Has another process draw the charts.

Loading Matplotlib takes a fifth of a run on a small log. Another process can do that while this one loads
its kernels and leaves the other cores idle. A thread could not, since both need the GIL.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from slatewise.engine.limits import cores
from slatewise.offline.report.curves import CurveChart

Paint = Callable[[CurveChart, str], bytes]
"""Draws a chart as "svg" or "png"."""


def paint_here(chart: CurveChart, kind: str) -> bytes:
    """Draw in this process."""
    from slatewise.offline.report.draw_curves import draw

    return draw(chart, kind)


@contextmanager
def painter() -> Iterator[Paint]:
    """Enter this long before there is anything to draw."""
    if cores() == 1 or "matplotlib" in sys.modules:
        yield paint_here
        return
    command, pipe = [sys.executable, "-P", "-m", f"{__package__}.draw_curves"], subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    try:
        yield partial(_paint_in, process)
    finally:
        process.kill()
        process.communicate()


def _paint_in(process: subprocess.Popen[bytes], chart: CurveChart, kind: str) -> bytes:
    """If the process has failed, draw here, where any error can be seen."""
    assert process.stdin
    assert process.stdout
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        pickle.dump((chart, kind), process.stdin)
        process.stdin.flush()
        return bytes(pickle.load(process.stdout))
    process.kill()
    return paint_here(chart, kind)
