"""1 / (1 + the sum of absolute differences)."""

from slatewise.plugin import FAN, Floats, Indices, Shape, Space, kernel, vectors_of


@kernel
def compare(space: Space, attribute: int, left: Indices, right: Indices, out: Floats) -> None:
    for pair in range(len(right)):
        one, other = vectors_of(space, left[pair // FAN], right[pair])
        distance = 0.0
        for component in range(len(one)):
            distance += abs(one[component] - other[component])
        out[pair] = 1 / (1 + distance)


def cost(shape: Shape) -> float:
    return 50 + 2 * shape.dim
