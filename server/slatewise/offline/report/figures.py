"""The report's cards and tables of figures."""

from collections.abc import Sequence

from slatewise.offline.report.markup import Content, Markup, tag
from slatewise.offline.tuning import wording
from slatewise.offline.tuning.findings import ROUNDING, Findings, Trial
from slatewise.offline.tuning.intervals import Estimate

COVERAGE = "Catalog coverage"


def cards(findings: Findings, best: Trial) -> Markup:
    """Each measure under top-k and under the recommended policy."""
    before, after = findings.top_k.held_out, best.held_out
    made = [_measure_card(name, found) for name, found in after.measures.items() if name != "intent_coverage"]
    more = tag("b", wording.change("coverage", after.coverage - before.coverage), " points")
    shown = [more, f" ({after.items_shown:,} of {findings.log.items:,} items)"]
    made.insert(2, _card(COVERAGE, f"{before.coverage:.1%}", f"{after.coverage:.1%}", shown))
    return tag("div.cards", made)


def table(findings: Findings, trials: Sequence[Trial]) -> Markup:
    """A row a policy, under top-k's."""
    measures = list(findings.top_k.held_out.measures)
    titles = ["Policy", *(wording.TITLES[name] for name in measures), COVERAGE]
    head = tag("thead", tag("tr", (tag("th", title, scope="col") for title in titles)))
    rows = (_row(findings, trial, measures) for trial in (findings.top_k, *trials))
    return tag("div.scrolls", tag("table.figures", head, tag("tbody", rows)))


def _measure_card(measure: str, found: Estimate) -> Markup:
    points = " points" if measure in wording.SHARES else ""
    change = tag(f"b.{_verdict(measure, found)}", wording.change(measure, found.change), points)
    unclear = ", unclear" if found.low <= 0 <= found.high else ""
    before, after = wording.level(measure, found.mean - found.change), wording.level(measure, found.mean)
    return _card(
        wording.TITLES[measure], before, after, [change, f" ({wording.interval(measure, found)}){unclear}"]
    )


def _card(title: str, before: str, after: str, remark: Content) -> Markup:
    levels = tag("p.levels", tag("span.before", before, " → "), tag("strong", after))
    return tag("div.card", tag("h3", title), levels, tag("p.remark", remark))


def _row(findings: Findings, trial: Trial, measures: Sequence[str]) -> Markup:
    is_top_k, is_best = trial is findings.top_k, trial is findings.recommended
    cells = [_cell(name, trial.held_out.measures.get(name), not is_top_k) for name in measures]
    name = "top-k" if is_top_k else wording.name_of(trial.policy)
    remark = "recommended" if is_best else "over budget" if trial.choosing.cost > findings.budget else None
    return tag(
        "tr.chosen" if is_best else "tr",
        tag("th", name, remark and tag("small", remark), scope="row"),
        cells,
        tag("td", f"{trial.held_out.coverage:.1%}"),
    )


def _cell(measure: str, found: Estimate | None, compared: bool) -> Markup:
    if found is None:
        return tag("td", "none")
    interval = tag(f"small.{_verdict(measure, found)}", wording.interval(measure, found))
    return tag("td", wording.level(measure, found.mean), interval if compared else None)


def _verdict(measure: str, found: Estimate) -> str:
    """A class for the colour. Relevance has none, since giving some up is the point."""
    if measure == "relevance_retained":
        return "even"
    return "better" if found.low > ROUNDING else "worse" if found.high < -ROUNDING else "even"
