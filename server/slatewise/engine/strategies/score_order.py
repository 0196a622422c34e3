"""At λ = 1 every strategy's gain is r. This one stands in for them, and needs no vectors or intents."""

from slatewise.engine.kernels.strategy import Run
from slatewise.engine.limits import Shape
from slatewise.jit.arena import new
from slatewise.jit.kernel import kernel
from slatewise.jit.struct import Struct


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
