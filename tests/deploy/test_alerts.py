"""`promtool test rules` on a healthy service with one thing changed: exactly the right alerts fire."""

import re

import pytest
import yaml

from tests.deploy.support import DEPLOY, read_yaml, run
from tests.support.programs import ROOT, require

RULES = DEPLOY / "prometheus/rules.yaml"
ALERTS = [rule for group in read_yaml(RULES)["groups"] for rule in group["rules"] if "alert" in rule]
MINUTES = 180
CHANGE_AT = 120
RERANK = 'grpc_service="slatewise.v1.RerankService",grpc_method="Rerank"'
STREAM = 'grpc_service="slatewise.v1.RerankService",grpc_method="StreamRerank"'
BATCH = 'grpc_service="slatewise.v1.RerankService",grpc_method="BatchRerank"'
OTHER = 'grpc_service="shop.Scorer",grpc_method="Rerank"'

HEALTHY = {
    # A minute's calls and slates.
    "ok": 6000,
    "slow": 30,
    "slow_streamed": 0,
    "slow_batches": 0,
    "internal": 30,
    "unavailable": 0,
    "invalid": 120,
    "shed": 30,
    "oversized": 30,
    "other_service_failures": 0,
    "batch_internal": 30,
    "batch_unavailable": 0,
    "batch_invalid": 120,
    "batch_not_found": 0,
    "slates": 6000,
    "control_slates": 0,
    "logged": 6000,
    "log_queue_full": 30,
    "log_write_failed": 0,
    # Means of a slate.
    "before": 0.4,
    "after": 0.5,
    "relevance": 0.92,
    "missing": 0.04,
    "unverified": 0.04,
    # The rest.
    "strategy": "mmr",
    "fetch_failures": 0,
    "catalog_age": 86400,
    "reloaded": 1,
    "up": 1,
}
CONTROL = {"control_slates": 6000}
NO_BATCHES = {"batch_internal": 0, "batch_invalid": 0}

FAULTS = [
    ({"up": "_"}, "SlatewiseDown"),
    ({"slow": 300}, "SlatewiseLatencyHigh"),
    ({"slow_streamed": 300}, "SlatewiseLatencyHigh"),
    ({"internal": 200}, "SlatewiseErrorsHigh"),
    ({"unavailable": 200}, "SlatewiseErrorsHigh"),
    ({"invalid": 600}, "SlatewiseBadRequests"),
    ({"batch_internal": 200}, "SlatewiseBatchErrorsHigh"),
    ({"batch_unavailable": 200}, "SlatewiseBatchErrorsHigh"),
    ({"batch_unavailable": 6000, "slates": 0}, "SlatewiseBatchErrorsHigh"),
    ({"batch_invalid": 600}, "SlatewiseBatchBadRequests"),
    ({"batch_not_found": 600}, "SlatewiseBatchBadRequests"),
    ({"shed": 200}, "SlatewiseShedding"),
    ({"oversized": 200}, "SlatewiseMessagesTooLarge"),
    ({"after": 0.4}, "SlatewiseDiversityCollapsed"),
    ({"before": 0.1, "after": 0.2}, "SlatewiseDiversityCollapsed"),
    ({"before": 0, "after": 0}, "SlatewiseDiversityCollapsed"),
    ({"after": 0.4, "control_slates": 600}, "SlatewiseDiversityCollapsed"),
    ({"relevance": 0.85}, "SlatewiseRelevanceDropped"),
    ({"missing": 0.1}, "SlatewiseVectorsMissing"),
    ({"unverified": 0.1}, "SlatewiseCandidatesUnverified"),
    ({**CONTROL, "unverified": 0.1}, "SlatewiseCandidatesUnverified"),
    ({"catalog_age": 3 * 86400}, "SlatewiseCatalogStale"),
    ({"fetch_failures": 10}, "SlatewiseCatalogUnreachable"),
    ({"reloaded": 0}, "SlatewiseReloadFailed"),
    ({"log_queue_full": 200}, "SlatewiseDecisionsDropped"),
    ({"log_write_failed": 6000, "logged": 0}, "SlatewiseDecisionsDropped"),
]
HARMLESS = {
    "nothing changes": {},
    "a control arm adds no diversity": {**CONTROL, "after": 0.4, "relevance": 1},
    "a control arm follows the scorer down": {**CONTROL, "before": 0.1, "after": 0.1},
    "a control arm has rules and no vectors": {**CONTROL, "relevance": 0.8, "missing": 1},
    "an intent strategy adds no vector diversity": {"strategy": "calibrated", "after": 0.4},
    "a policy is barely used": {
        **NO_BATCHES,
        "slates": 2,
        "after": 0.4,
        "relevance": 0.5,
        "missing": 1,
        "unverified": 1,
    },
    "traffic stops": dict.fromkeys(
        [
            "ok",
            "slow",
            "internal",
            "invalid",
            "shed",
            "oversized",
            "slates",
            "logged",
            "log_queue_full",
            *NO_BATCHES,
        ],
        0,
    ),
    "few of the requests in large batches fail": {
        "slates": 600_000,
        "batch_internal": 600,
        "batch_invalid": 6000,
    },
    "batches take longer than single requests": {"slow_batches": 600},
    "another gRPC service fails": {"other_service_failures": 6000},
}


def counters(state, strategy):
    """Each counter's rise in a minute."""
    slates, policy = state["slates"], f'policy="feed",strategy="{strategy}"'
    rises = {
        f'grpc_server_handled_total{{{RERANK},grpc_code="OK"}}': state["ok"],
        f'grpc_server_handled_total{{{RERANK},grpc_code="Internal"}}': state["internal"],
        f'grpc_server_handled_total{{{RERANK},grpc_code="Unavailable"}}': state["unavailable"],
        f'grpc_server_handled_total{{{RERANK},grpc_code="InvalidArgument"}}': state["invalid"],
        f'grpc_server_handled_total{{{RERANK},grpc_code="ResourceExhausted"}}': state["shed"]
        + state["oversized"],
        f'grpc_server_handled_total{{{OTHER},grpc_code="Internal"}}': state["other_service_failures"],
        'slatewise_batch_errors_total{grpc_code="Internal"}': state["batch_internal"],
        'slatewise_batch_errors_total{grpc_code="Unavailable"}': state["batch_unavailable"],
        'slatewise_batch_errors_total{grpc_code="InvalidArgument"}': state["batch_invalid"],
        'slatewise_batch_errors_total{grpc_code="NotFound"}': state["batch_not_found"],
        "slatewise_decisions_logged_total{}": state["logged"],
        'slatewise_decisions_dropped_total{reason="queue_full"}': state["log_queue_full"],
        'slatewise_decisions_dropped_total{reason="write_failed"}': state["log_write_failed"],
        "slatewise_shed_total{}": state["shed"],
        "slatewise_oversized_total{}": state["oversized"],
        'slatewise_catalog_fetch_failures_total{catalog="items"}': state["fetch_failures"],
        f"slatewise_slates_total{{{policy}}}": slates,
        f"slatewise_control_slates_total{{{policy}}}": state["control_slates"],
        f"slatewise_relevance_retained_count{{{policy}}}": slates,
        f"slatewise_relevance_retained_sum{{{policy}}}": slates * state["relevance"],
        f"slatewise_candidates_sum{{{policy}}}": slates * 200,
        f"slatewise_missing_vectors_total{{{policy}}}": slates * 200 * state["missing"],
        f"slatewise_unverified_candidates_total{{{policy}}}": slates * 200 * state["unverified"],
    }
    for stage in ("before", "after"):
        rises[f'slatewise_intra_list_diversity_count{{{policy},stage="{stage}"}}'] = slates
        rises[f'slatewise_intra_list_diversity_sum{{{policy},stage="{stage}"}}'] = slates * state[stage]
    for service, quick, slow in (
        (RERANK, state["ok"], state["slow"]),
        (STREAM, 0, state["slow_streamed"]),
        (BATCH, 0, state["slow_batches"]),
        (OTHER, 0, state["other_service_failures"]),
    ):
        for bound, calls in (
            ("0.001", quick),
            ("0.01", quick),
            ("0.1", quick + slow),
            ("+Inf", quick + slow),
        ):
            rises[f'grpc_server_handling_seconds_bucket{{{service},le="{bound}"}}'] = calls
    return rises


def gauges(state):
    return {
        'slatewise_catalog_age_seconds{catalog="items"}': state["catalog_age"],
        'slatewise_last_reload_successful{kind="config"}': state["reloaded"],
        'slatewise_build_info{version="1"}': state["up"],
    }


def input_series(change, lasting):
    changed, values = {**HEALTHY, **change}, {}
    for minute in range(MINUTES + 1):
        state = changed if CHANGE_AT <= minute < CHANGE_AT + lasting else HEALTHY
        for name, rise in counters(state, changed["strategy"]).items():
            values.setdefault(name, []).append(rise + (values[name][-1] if minute else 0))
        for name, value in gauges(state).items():
            values.setdefault(name, []).append(value)
    return [
        {"series": name.replace("{", '{job="slatewise",'), "values": " ".join(map(str, points))}
        for name, points in values.items()
    ]


def assert_only_these_ever_fire(folder, change, alerts, lasting=MINUTES):
    fired = f'group by (alertname) (max_over_time(ALERTS{{alertstate="firing"}}[{MINUTES}m]))'
    expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts]
    case = {
        "interval": "1m",
        "input_series": input_series(change, lasting),
        "promql_expr_test": [{"expr": fired, "eval_time": f"{MINUTES}m", "exp_samples": expected}],
    }
    suite = {"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": [case]}
    (folder / "suite.yaml").write_text(yaml.safe_dump(suite))
    assert "SUCCESS" in run(require("promtool"), "test", "rules", folder / "suite.yaml")


@pytest.mark.parametrize(("change", "alert"), FAULTS, ids=[",".join(change) for change, _ in FAULTS])
def test_a_lasting_fault_fires_its_alert_and_no_other(tmp_path, change, alert):
    assert_only_these_ever_fire(tmp_path, change, [alert])


@pytest.mark.parametrize("situation", HARMLESS)
def test_nothing_fires_when(tmp_path, situation):
    assert_only_these_ever_fire(tmp_path, HARMLESS[situation], [])


def test_nothing_fires_when_every_fault_lasts_a_minute(tmp_path):
    everything = {name: value for change, _ in FAULTS for name, value in change.items()}
    assert_only_these_ever_fire(tmp_path, everything, [], lasting=1)


def test_every_alert_has_a_fault_above_and_a_runbook_entry():
    assert "SUCCESS" in run(require("promtool"), "check", "rules", "--lint-fatal", RULES)
    entries = re.findall(r"^## (\w+)$", (ROOT / "docs/runbooks.md").read_text(), re.MULTILINE)
    assert [rule["alert"] for rule in ALERTS] == entries
    assert {alert for _, alert in FAULTS} == set(entries)
    for rule in ALERTS:
        assert rule["annotations"]["runbook"] == f"docs/runbooks.md#{rule['alert'].lower()}"
