"""The dashboard, with the answer at the top. `python -m deploy.generate` writes it to slatewise.json."""

from itertools import count

from grafana_foundation_sdk.builders.dashboard import Dashboard, DatasourceVariable, QueryVariable, Row
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from deploy.grafana.panels import DATASOURCE, Panel, arm_bars, first_dashed, heat_map, lines, numbers
from deploy.grafana.promql import (
    ARMS,
    JOB,
    NAMESPACE,
    POLICY,
    RPC,
    diversity,
    diversity_gained,
    latency,
    mean,
    rate,
    ratio,
    series,
)

GRID_WIDTH = 24
RELEVANCE = "slatewise_relevance_retained"


def dashboard() -> Dashboard:
    """Each section has one or more lines of panels, and the panels of a line share the width."""
    sections = {
        "What diversity buys and costs": [_answer(), _trend()],
        "How varied single slates are": [_distribution()],
        "Experiment arms": [_arms()],
        "Intents": [_intents()],
        "Service": [_load(), _failures()],
        "Data and rules": [_data(), _rule_actions(), _rules()],
    }
    board, ids = _frame(), count(1)
    for title, panel_lines in sections.items():
        board.with_row(Row(title).id(next(ids)))
        for line in panel_lines:
            for panel in line:
                board.with_panel(panel.id(next(ids)).span(GRID_WIDTH // len(line)))
    return board


def _frame() -> Dashboard:
    return (
        Dashboard("Slatewise")
        .uid("slatewise")
        .description("What reranking for diversity buys and costs, and how the service is doing.")
        .tags(["slatewise"])
        .readonly()
        .time("now-30m", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(DatasourceVariable("datasource").label("Data source").type("prometheus"))
        # Staging and production share a job's name. Outside Kubernetes there is no namespace.
        .with_variable(_choice("namespace", "slatewise_build_info").all_value(".*"))
        .with_variable(_choice("job", f"slatewise_build_info{{{NAMESPACE}}}"))
        .with_variable(_choice("instance", f"slatewise_build_info{{{JOB}, {NAMESPACE}}}"))
        .with_variable(_choice("policy", series("slatewise_slates_total")))
    )


def _choice(label: str, selector: str) -> QueryVariable:
    return (
        QueryVariable(label)
        .label(label.title())
        .datasource(DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(VariableOption(text="All", value="$__all"))
    )


def _answer() -> list[Panel]:
    return [
        numbers(
            "Diversity gained over score order",
            "How much more varied slates are than the scorer's own top items, averaged over the time range. "
            "A control policy shows 0%.",
            "percentunit",
            {"{{policy}}": diversity_gained()},
            {-1: "text", 0.01: "green"},
        ),
        numbers(
            "Relevance retained",
            "The share of the best possible score that slates keep, with early slots counting most, "
            "averaged over the time range. 100% is score order. This is by the scorer's scores, not clicks.",
            "percentunit",
            {"{{policy}}": mean(RELEVANCE)},
            {0: "red", 0.9: "yellow", 0.95: "green"},
        ),
    ]


def _trend() -> list[Panel]:
    before_and_after = lines(
        "Diversity before (dashed) and after",
        "How unlike each other a slate's items are: 0 is identical, 1 is unrelated. "
        "Before is the scorer's top items; after is what was served.",
        "none",
        {"{{policy}} before": diversity("before"), "{{policy}} after": diversity("after")},
    )
    relevance = lines(
        "Relevance retained over time",
        "What the diversity costs. Raise a policy's relevance_weight to keep more.",
        "percentunit",
        {"{{policy}}": mean(RELEVANCE)},
    )
    return [first_dashed(before_and_after).min(0), relevance.axis_soft_min(0.9).axis_soft_max(1)]


def _distribution() -> list[Panel]:
    return [
        heat_map(
            f"Slates by diversity, {stage}",
            f"Slates per second at each level of diversity, {which}. Those at the bottom are repetitive.",
            rate("slatewise_intra_list_diversity_bucket", f'{POLICY}, stage="{stage}"', "le"),
        )
        for stage, which in (("before", "in score order"), ("after", "as served"))
    ]


def _arms() -> list[Panel]:
    by, arm = "experiment, policy", "{{experiment}}: {{policy}}"
    slates = "slatewise_slates_total"
    share = ratio(
        rate(slates, ARMS, by), rate(slates, 'experiment!=""', "experiment"), "on (experiment) group_left ()"
    )
    return [
        arm_bars(
            "Share of traffic",
            "Each arm's share of its experiment's slates. It should be near the arm's weight.",
            "percentunit",
            {arm: share},
        ).max(1),
        arm_bars(
            "Diversity by arm",
            "The mean diversity of the slates that each arm served.",
            "none",
            {arm: diversity("after", ARMS, by)},
        ).decimals(2),
        arm_bars(
            "Relevance retained by arm",
            "The share of the best possible score that each arm kept.",
            "percentunit",
            {arm: mean(RELEVANCE, ARMS, by)},
        ).max(1),
        arm_bars(
            "Top items kept by arm",
            "The share of the scorer's top items that are still in the slate.",
            "percentunit",
            {arm: mean("slatewise_top_k_overlap", ARMS, by)},
        ).max(1),
    ]


def _intents() -> list[Panel]:
    return [
        lines(
            "Intent coverage",
            "The chance that a slate has at least one item of the type that its user wants. "
            "Only policies with an intent_attribute appear.",
            "percentunit",
            {"{{policy}}": mean("slatewise_intent_coverage")},
        ).axis_soft_max(1),
        lines(
            "Distance from the intended mix",
            "The KL divergence between the target shares of types and the slate's. 0 is a perfect match.",
            "none",
            {"{{policy}}": mean("slatewise_intent_divergence")},
        ).min(0),
    ]


def _load() -> list[Panel]:
    return [
        lines(
            "Latency",
            "Time inside the server, queueing included.",
            "s",
            {f"{{{{grpc_method}}}} p{percent}": latency(percent / 100) for percent in (50, 90, 99)},
        ).min(0),
        lines(
            "Traffic",
            "Calls per second. A batch is one call.",
            "reqps",
            {"{{grpc_method}}": rate("grpc_server_handled_total", RPC, "grpc_method")},
        ).min(0),
        lines(
            "Candidates per slate",
            "The mean size of a request. Latency grows with it.",
            "short",
            {"{{policy}}": mean("slatewise_candidates")},
        ).min(0),
    ]


def _failures() -> list[Panel]:
    failed = rate("grpc_server_handled_total", f'{RPC}, grpc_code!="OK"', "grpc_code")
    failed_in_batch = rate("slatewise_batch_errors_total", by="grpc_code")
    # With All chosen, the job and the instance match every process that Prometheus scrapes.
    replicas = series("slatewise_build_info")
    cpu = f"{rate('process_cpu_seconds_total', by='instance')} and on (instance) {replicas}"
    return [
        lines(
            "Errors",
            "Calls per second that gave no slate. InvalidArgument and NotFound are the caller's doing.",
            "reqps",
            {"{{grpc_code}}": f"{failed} > 0", "{{grpc_code}} within a batch": f"{failed_in_batch} > 0"},
        )
        .min(0)
        .no_value("No errors"),
        lines(
            "Shedding",
            "Calls per second that found the queue full, whose deadline passed while they waited, "
            "or whose message was above max_message_bytes.",
            "reqps",
            {cause: rate(f"slatewise_{cause}_total") for cause in ("shed", "expired", "oversized")},
        ).min(0),
        lines(
            "CPU by replica",
            "The share of one core, which is about all that a replica can use. Keep it near half.",
            "percentunit",
            {"{{instance}}": cpu},
        ).min(0),
    ]


def _share_of_candidates(counter: str) -> dict[str, str]:
    candidates = rate("slatewise_candidates_sum", POLICY, "policy")
    return {"{{policy}}": ratio(rate(counter, POLICY, "policy"), candidates)}


def _data() -> list[Panel]:
    return [
        lines(
            "Missing vectors",
            "The share of candidates without a vector, which cannot be compared with others.",
            "percentunit",
            _share_of_candidates("slatewise_missing_vectors_total"),
        ).min(0),
        lines(
            "Unverified candidates",
            "The share of candidates left out because a hard rule could not be checked for them.",
            "percentunit",
            _share_of_candidates("slatewise_unverified_candidates_total"),
        ).min(0),
        lines(
            "Catalog age",
            "Time since the oldest version in service was built. It falls at each new snapshot.",
            "s",
            {"{{catalog}}": f"max by (catalog) ({series('slatewise_catalog_age_seconds')})"},
        )
        .min(0)
        .no_value("No catalog"),
        lines(
            "Decision log",
            "Slates per second that were written, and that were lost to a slow disk or a failed write.",
            "reqps",
            {
                "written": rate("slatewise_decisions_logged_total"),
                "lost: {{reason}}": rate("slatewise_decisions_dropped_total", by="reason"),
                "lost: whole requests": rate("slatewise_decision_requests_dropped_total"),
            },
        )
        .min(0)
        .no_value("No decision log"),
    ]


def _rule_actions() -> list[Panel]:
    def per(whole: str, rules: str) -> dict[str, str]:
        actions = rate("slatewise_rule_actions_total", f"{POLICY}, {rules}", "policy, rule")
        return {
            "{{policy}}: {{rule}}": ratio(actions, rate(whole, POLICY, "policy"), "on (policy) group_left ()")
        }

    return [
        lines(
            "Candidates removed by each filter",
            "The share of candidates. One that fails several filters counts for the first.",
            "percentunit",
            per("slatewise_candidates_sum", 'rule=~"filters.+"'),
        )
        .min(0)
        .no_value("No filters"),
        lines(
            "How often other rules act",
            "Per slate: picks boosted, candidates demoted or turned away, positions filled, slots that a "
            "quota forced, and slots in which a cap held back a better candidate. A line at 0 is a rule that "
            "does nothing. All the rules that requests add are counted as request.",
            "short",
            per("slatewise_slates_total", 'rule!~"filters.+"'),
        )
        .min(0)
        .no_value("No rules"),
    ]


def _rules() -> list[Panel]:
    relaxed_codes = f'{POLICY}, code=~"cap_relaxed|slate_short|slot_unfilled|.+_unmet"'
    relaxed = rate("slatewise_notes_total", relaxed_codes, "policy, code")
    outlying = rate("slatewise_notes_total", f'{POLICY}, code="scores_outlying"', "policy")
    slates = rate("slatewise_slates_total", POLICY, "policy")
    return [
        lines(
            "Relaxed rules",
            "The share of slates that came out short, or in which a soft cap gave way, "
            "or a slot, a quota, a pin or the relevance floor was not met.",
            "percentunit",
            {"{{policy}}: {{code}}": ratio(f"({relaxed} > 0)", slates, "on (policy) group_left ()")},
        )
        .min(0)
        .no_value("Every rule held"),
        lines(
            "Outlying scores",
            "The share of slates with scores far from the rest, such as masks and boosts. "
            "They do no harm, but a jump means that the scorer changed.",
            "percentunit",
            {"{{policy}}": ratio(outlying, slates)},
        ).min(0),
    ]
