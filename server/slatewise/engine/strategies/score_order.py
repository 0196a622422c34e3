"""What every strategy comes to at λ = 1: gain = r. It needs neither vectors nor intents."""

from slatewise.engine.compiled.arena import new
from slatewise.engine.compiled.kernel import kernel
from slatewise.engine.compiled.struct import Struct
from slatewise.engine.shape import Shape
from slatewise.engine.strategies.run import Run


@kernel
def start(run: Run) -> Struct:
    for item in range(len(run.relevance)):
        run.gain[item] = run.relevance[item]
    return new(run.arena, Struct)


@kernel
def advance(run: Run, state: Struct) -> bool:
    return False


def cost(shape: Shape, pair: float) -> tuple[float, float]:
    return 0, 0
