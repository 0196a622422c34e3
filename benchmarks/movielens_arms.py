"""The policies that the MovieLens benchmark compares."""

from typing import Any, NamedTuple

WEIGHTS = {
    "mmr": (0.9, 0.7, 0.5, 0.3),
    "msd": (0.95, 0.9, 0.7, 0.5),
    "dpp": (0.9, 0.7, 0.5, 0.3),
    "ssd": (0.9, 0.7, 0.5, 0.3),
    "cover": (0.9, 0.7, 0.5, 0.3),
    "capacity": (0.7, 0.5, 0.3, 0),
    "calibrated": (0.95, 0.9, 0.7, 0.5),
}
CHANCES = ((0.01, 0.14), (0.05, 0.45), (0.1, 0.8), (0.5, 0.4), (0.5, 0))


class Arm(NamedTuple):
    """A row of a table. With `chances` (floor, span), requests bring floor + span x min-max score."""

    label: str
    policy: dict[str, Any]
    chances: tuple[float, float] | None = None


TOP_K = Arm("top k", {"relevance_weight": 1})
DEFAULTS = Arm("the defaults", {})


def tables(quick: bool) -> dict[str, list[Arm]]:
    """The arms, by the title of their table."""
    swept = [
        Arm(f"`{strategy}` {weight}", {"strategy": strategy, "relevance_weight": weight})
        for strategy, weights in WEIGHTS.items()
        for weight in ([0.7] if quick else weights)
    ]
    floored = [
        Arm(f"`{strategy}`", {"strategy": strategy, "relevance_weight": 0.1, "min_relevance_retained": 0.98})
        for strategy in WEIGHTS
    ]
    normalized = [Arm(f"`{kind}`", {"normalization": kind}) for kind in ("z_score", "rank", "none")]
    mapped = [
        Arm(f"{floor} + {span} r", {"strategy": "capacity", "relevance_weight": 0}, (floor, span))
        for floor, span in CHANCES
    ]
    first = {"Strategy and λ": [TOP_K, DEFAULTS, *swept]}
    others = {"From λ = 0.1, keeping 98%": floored, "Normalisation": normalized, "Chances, at λ = 0": mapped}
    return first if quick else first | others
