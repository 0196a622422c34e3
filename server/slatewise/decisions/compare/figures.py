"""A comparison as JSON, for programs."""

import json
from typing import Any

import slatewise
from slatewise.decisions.compare import wording
from slatewise.decisions.compare.comparison import Comparison
from slatewise.decisions.compare.inference import Confidence, Mean
from slatewise.decisions.compare.notes import notes


def figures_json(result: Comparison) -> str:
    """The verdict and every figure."""
    figures = {
        "version": slatewise.__version__,
        "experiment": result.experiment,
        "split_p_value": result.split_p_value,
        **result.verdict._asdict(),
        "baseline": result.baseline,
        "label": result.label,
        "fixed_horizon": result.question.fixed_horizon,
        "cap": result.question.cap,
        "summary": " ".join([wording.headline(result), *wording.reasons(result)]),
        "generated_by": result.outcomes.generated_by,
        "period": wording.period(result),
        "log_rate": result.log_rate,
        "exposure_users": result.group_users,
        "notes": list(notes(result)),
        "arms": {name: _arm(result, name) for name in result.arms},
    }
    return json.dumps(figures, indent=2, allow_nan=False) + "\n"


def _arm(result: Comparison, name: str) -> dict[str, Any]:
    arm = result.arms[name]
    differences = {each: _bounds(result.difference(each, name), result.of_differences) for each in arm.means}
    return arm._asdict() | {
        "means": {measure: _bounds(mean, result.of_means) for measure, mean in arm.means.items()},
        "differences": None if name == result.baseline else differences,
        "guardrail_losses": [each.name for each in result.guardrail_losses(name)],
    }


def _bounds(mean: Mean | None, confidence: Confidence) -> dict[str, float] | None:
    if mean is None:
        return None
    margin = confidence.margin(mean)
    return {"value": mean.value, "low": mean.value - margin, "high": mean.value + margin}
