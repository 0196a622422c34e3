"""One logged slate, with the reason for each pick as far as it can still be told."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

import slatewise
from slatewise.decisions.export import candidate_scores
from slatewise.decisions.reading import Advance, Decision, DecisionFolder, moment, shown_ids
from slatewise.decisions.rerun import Rerunner
from slatewise.engine.policy import Policy
from slatewise.offline.rerank import counted, effect
from slatewise.service.wire.decode import decode_policy
from slatewise_client.model.errors import SlatewiseError, quoted
from slatewise_client.v1 import rerank_pb2 as pb


class Story(NamedTuple):
    """Facts by name, a table of the picks as columns, and sentences to put under it."""

    facts: dict[str, str]
    picks: dict[str, list[str]]
    remarks: list[str]


class _Reasons(NamedTuple):
    explanations: Sequence[pb.Explanation]
    remarks: list[str]


def tell(decision: Decision, rerunner: Rerunner) -> Story:
    """The slate comes from the log alone. Only the reasons may need the catalog."""
    asked, answered = decision.asked, decision.answered
    ids, (explanations, remarks) = shown_ids(answered), _reasons(decision, rerunner)
    ranks: Sequence[int | str]
    if explanations:
        ranks, reasons = [each.score_rank for each in explanations], list(map(_why, explanations))
    else:
        ranks, pinned = _score_ranks(decision), {pin.id for pin in asked.pins}
        reasons = ["pin" if item in pinned else "" for item in ids]
    picks = {
        "#": [str(position + 1) for position in range(len(ids))],
        "was": list(map(str, ranks)),
        "id": ids,
        "score": [f"{score:.5g}" for score in answered.scores],
        "gain": [f"{gain:.4g}" for gain in answered.gains],
        "probability": [f"{probability:.3g}" for probability in answered.probabilities],
        "why here": reasons,
    }
    known = {name: cells for name, cells in picks.items() if cells}
    return Story(_facts(decision), known, [note.message for note in answered.notes] + remarks)


def plain_stories(folder: DecisionFolder, name: str, advance: Advance) -> Iterator[Story]:
    """The slates of this name, as far as the log's plain columns tell them."""
    for batch in folder.slates_in_period(advance):
        found = batch.filter(pc.equal(pc.coalesce(batch["request_id"], batch["slate_id"]), name))
        yield from (_plain_story(name, slate) for slate in found.to_pylist())


def _plain_story(name: str, slate: dict[str, Any]) -> Story:
    facts = {
        "Request": name,
        "Served": moment(int(slate["time"].timestamp()) * 10**9),
        "User": slate["experiment_key"],
        "Experiment": slate["experiment"],
        "Policy": f"{slate['policy']} (version {slate['config_version']})",
        "Effect": effect(slate["baseline_diversity"], slate["diversity"], slate["relevance_retained"]),
    }
    picks = {"#": [str(position + 1) for position in range(len(slate["ids"]))], "id": slate["ids"]}
    remark = (
        "The log has no request for this slate, so the reasons cannot be told: "
        "it was left out by --decision-log-candidates, dropped, or deleted to make room."
    )
    return Story({name: text for name, text in facts.items() if text}, picks, [remark])


def _score_ranks(decision: Decision) -> list[int]:
    """Each pick's rank among the scores that were sent. A request with a query sent none."""
    sign = 1 if decision.policy_fields.get("lower_is_better") else -1
    best_first = np.sort(sign * np.array(decision.asked.candidates.scores))
    ranks: list[int] = (best_first.searchsorted(sign * np.array(decision.answered.scores)) + 1).tolist()
    return ranks if len(best_first) else []


def _facts(decision: Decision) -> dict[str, str]:
    asked, answered = decision.asked, decision.answered
    applied, measures = answered.applied, answered.measures
    defaults = Policy().to_mapping()
    settings = {name: value for name, value in decision.origin.policy.items() if value != defaults.get(name)}
    before, after = (
        getattr(measures, name) if measures.HasField(name) else None
        for name in ("baseline_diversity", "diversity")
    )
    sizes = {
        "candidate": len(candidate_scores(asked, answered)),
        "history item": len(asked.history.ids) + len(asked.history.numeric_ids),
        "exclusion": len(asked.exclude_ids),
        "pin": len(asked.pins),
    }
    withheld = len(decision.withheld_keys)
    facts = {
        "Request": decision.name,
        "Served": moment(decision.time),
        "User": decision.experiment_key,
        "Experiment": applied.experiment,
        "Policy": f"{applied.policy} (version {applied.config_version}): "
        f"{applied.strategy} at λ = {applied.relevance_weight:g}",
        "Settings": _listed(settings),
        "Overrides": _listed(decode_policy(asked.policy)),
        "Catalog": applied.catalog_version,
        "Input": ", ".join(counted(size, noun) for noun, size in sizes.items() if size),
        "Batch": f"{counted(withheld, 'item')} went to its other slates" if withheld else "",
        "Rules": ", ".join(
            f"{rule} acted {counted(n, 'time')}" for rule, n in sorted(answered.rule_counts.items())
        ),
        "Effect": effect(before, after, measures.relevance_retained if answered.indices else None),
    }
    return {name: text for name, text in facts.items() if text}


def _listed(fields: dict[str, object]) -> str:
    """The values are JSON, which a config file also takes."""
    return ", ".join(f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())


def _reasons(decision: Decision, rerunner: Rerunner) -> _Reasons:
    """Those that the caller got, or else those of a new run that gives the same picks for the same gains."""
    served = decision.answered
    if served.explanations or not served.indices:
        return _Reasons(served.explanations, [])
    try:
        again = rerunner.answer(decision, explain=True)
    except SlatewiseError as error:
        return _untold(str(error))
    then, now = served.applied.catalog_version, again.applied.catalog_version
    changed = f"the catalog is now version {quoted(now)}" if now != then else ""
    if again.indices == served.indices and np.allclose(again.gains, served.gains, atol=1e-5):
        remark = f"The similarities are today's: {changed}, though it gives the same picks and gains."
        return _Reasons(again.explanations, [remark] if changed else [])
    if not changed and (version := decision.origin.slatewise_version) != slatewise.__version__:
        changed = f"Slatewise {version} served it, and this is {slatewise.__version__}"
    return _untold(
        f"{changed or 'its items, a plug-in or the release has changed'}, and the slate comes out differently"
    )


def _untold(cause: str) -> _Reasons:
    remark = (
        f"Which rule placed each pick, and which item it was most like, can no longer be told: {cause}. "
        'The rest is as it was served, and "was" ranks among all the scores that were sent.'
    )
    return _Reasons([], [remark])


def _why(why: pb.Explanation) -> str:
    place = why.closest_position
    closest = f"#{place}" if place > 0 else f"{why.closest_id} in the history"
    likeness = f"{why.similarity:.2f} like {closest}" if why.HasField("similarity") else ""
    boost = f"boost {why.boost:+.3g}" if why.boost else ""
    return ", ".join(filter(None, (why.rule or "best gain", boost, likeness)))
