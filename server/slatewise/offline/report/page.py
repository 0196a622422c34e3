"""The page: the recommendation, then the frontier, then example slates, then the details."""

import base64
from collections.abc import Sequence
from importlib import resources

import slatewise
from slatewise.engine.slate import Measures
from slatewise.offline.report import figures, plots
from slatewise.offline.report.markup import Content, Markup, joined, tag
from slatewise.offline.shown import harmless, readable
from slatewise.offline.tuning import wording
from slatewise.offline.tuning.examples import DRAWN, Example, Pick
from slatewise.offline.tuning.findings import Findings
from slatewise.offline.tuning.outputs import config_yaml

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)
_IDEAS = {
    "mmr": "favours the item that is least like the closest one above it",
    "msd": "favours the item that differs most from all those above it",
    "dpp": "favours the item that those above it explain least",
    "ssd": "favours the item that adds the most new direction to the slate",
    "cover": "favours the item that stands for the most candidates which the slate does not yet reflect",
    "capacity": "favours the item that most raises the chance that the user finds what they want",
    "calibrated": "favours the item that brings the slate's mix of types closest to the user's interests",
}


def report_html(findings: Findings) -> str:
    """The whole page."""
    css = Markup(resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", f"{wording.headline(findings)} · Slatewise"), tag("style", css))
    sections = (_recommendation, _frontier, _examples, _next_steps, _method)
    body = tag("body", tag("main", (section(findings) for section in sections)))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _recommendation(findings: Findings) -> Markup:
    log, best = findings.log, findings.recommended
    requests = log.choosing_requests + log.held_out_requests
    facts = f" · {requests:,} requests · slates of {findings.plan.setup.k}"
    return tag(
        "header",
        tag("p.eyebrow", "Slatewise tuning report · ", tag("bdi", readable(log.name)), facts),
        tag("p.generated", _with_code(wording.GENERATED)) if log.generated else None,
        tag("h1", wording.headline(findings)),
        tag("p.lead", wording.reason(findings)),
        best and _idea(best.policy.strategy),
        (tag("p.caution", caution) for caution in wording.cautions(findings)),
        best and figures.cards(findings, best),
        tag(
            "p.remark",
            f"Policies were compared on {log.choosing_requests:,} requests. Every figure here is from the "
            f"other {log.held_out_requests:,}, against top-k: the best-scored items in score order",
            ", under the same rules" if _has_rules(findings) else None,
            ". Ranges are 95% intervals of the change.",
        ),
        id="recommendation",
    )


def _idea(strategy: str) -> Content:
    return tag("p", f"In each slot, {strategy} {_IDEAS[strategy]}.") if strategy in _IDEAS else None


def _frontier(findings: Findings) -> Markup:
    bests = [best for strategy in findings.strategies if (best := findings.best(strategy))]
    return tag(
        "section",
        tag("h2", "What diversity costs"),
        tag(
            "p",
            "Each line is a strategy, and each point a value of λ, falling from 1 at top-k. "
            "Higher is more diverse; further left keeps more relevance.",
        ),
        _picture(plots.frontier(findings), "Diversity against relevance given up, by strategy"),
        _labels(findings),
        tag("h3", "The best of each strategy within the budget"),
        tag(
            "p.remark",
            "Under each figure is the 95% interval of its change from top-k: green if it is clearly better.",
        ),
        figures.table(findings, sorted(bests, key=lambda trial: -trial.choosing.rise)),
        tag(
            "details",
            tag("summary", f"All {len(findings.trials)} policies"),
            figures.table(findings, findings.trials),
        ),
        id="frontier",
    )


def _labels(findings: Findings) -> Content:
    if "hit_rate" not in findings.top_k.held_out.measures:
        return None
    best = findings.best()
    return [
        tag("h3", "Do users still find something?"),
        tag(
            "p",
            "The share of slates that hold an item which the user liked. The dashed line is top-k's.",
            best and f" The band is the 95% interval for {best.policy.strategy}.",
        ),
        _picture(
            plots.label_effect(findings, "hit_rate"), "Hit rate against relevance given up, by strategy"
        ),
    ]


def _examples(findings: Findings) -> Content:
    if findings.recommended is None:
        return None
    drawn = min(DRAWN, findings.log.held_out_requests)
    return tag(
        "section",
        tag("h2", "Slates before and after"),
        tag(
            "p",
            f"These are not the best cases: they span {drawn} held-out requests that were drawn at random.",
        ),
        (_example(each, wording.name_of(findings.recommended.policy)) for each in findings.examples),
        id="examples",
    )


def _example(example: Example, policy: str) -> Markup:
    before = _slate("Before: top-k", example.before, example.after, "dropped", example.measures[0])
    after = _slate(f"After: {policy}", example.after, example.before, "new", example.measures[1])
    heading = tag("h3", example.kind, tag("span.remark", " · request ", tag("bdi", example.request)))
    return tag("article", heading, tag("div.pair", before, after))


def _slate(
    title: str, picks: Sequence[Pick], other: Sequence[Pick], alone: str, measures: Measures
) -> Markup:
    shared = {pick.id for pick in other}
    diversity = "" if measures.diversity is None else f"diversity {measures.diversity:.3f} · "
    return tag(
        "div.slate",
        tag("h4", title, tag("span.remark", f"{diversity}relevance {measures.relevance_retained:.1%}")),
        tag("ol", (_pick(pick, None if pick.id in shared else alone) for pick in picks)),
    )


def _pick(pick: Pick, mark: str | None) -> Markup:
    details = [tag("bdi", text) for text in (pick.title and pick.id, *pick.details) if text]
    return tag(
        f"li.{mark}" if mark else "li",
        tag("div", tag("bdi.title", pick.title or pick.id), tag("small", details)),
        tag("span.badge.liked", "liked") if pick.liked else None,
        mark and tag("span.badge", mark),
    )


def _next_steps(findings: Findings) -> Markup:
    trial = (
        " A log cannot show how users react to items they never saw, so confirm it live: a request "
        "with `policy_name: trial` and an `experiment_key` gets this policy or top-k, half and half."
    )
    advice = "Run `slatewise serve --config config.yaml` with the file beside this report."
    return tag(
        "section",
        tag("h2", "Serve it"),
        tag("p", _with_code(advice + trial * (findings.recommended is not None))),
        tag("details", tag("summary", "config.yaml"), tag("pre", config_yaml(findings, secrets=False))),
        id="serve",
    )


def _method(findings: Findings) -> Markup:
    items = "catalog's items" if findings.log.items_from_catalog else "distinct candidates"
    capacity = findings.plan.setup.policy.capacity
    best = "best label in the slate" if capacity == 1 else f"sum of the slate's best {capacity} labels"
    same = " With labels of 0 and 1, that is the hit rate." * (capacity == 1)
    meanings = {
        "diversity": "How unlike a slate's items are: the mean of 1 − similarity over its pairs.",
        "relevance_retained": "The slate's scores, weighted towards its top, as a share of the maximum.",
        "intent_coverage": "The chance that the slate has the type of item that the user wants.",
        "ndcg": "How near the top the liked items are, over requests that have a liked candidate.",
        "hit_rate": "The share of slates with at least one liked item: one whose label is above 0.",
        "value": f"The {best}, since a user has time for only so much.{same}",
    }
    terms = {wording.TITLES[name]: meanings[name] for name in findings.top_k.held_out.measures}
    terms[figures.COVERAGE] = f"The share of the {items} that appear in any slate."
    terms["λ"] = "The weight of relevance against diversity. At 1, every strategy gives top-k."
    notes = [tag("li", harmless(note)) for note in findings.notes]
    return tag(
        "section",
        tag("h2", "What the figures mean"),
        tag("dl", ([tag("dt", term), tag("dd", meaning)] for term, meaning in terms.items())),
        [tag("h3", "Notes on the log and the slates"), tag("ul", notes)] if notes else None,
        tag(
            "p.remark",
            f"Slatewise {slatewise.__version__}. All figures, for both halves, are in figures.json.",
        ),
        id="method",
    )


def _picture(svg: bytes, description: str) -> Markup:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return tag("figure.scrolls", tag("img", src=source, alt=description))


def _with_code(text: str) -> Markup:
    """Our own sentences, with `code` in backticks."""
    return joined(tag("code", part) if at % 2 else part for at, part in enumerate(text.split("`")))


def _has_rules(findings: Findings) -> bool:
    policy = findings.top_k.policy
    return bool(policy.caps or policy.quotas) or (policy.max_similarity, policy.min_score) != (None, None)
