"""`slatewise compare`, from the log and the outcomes to the figures and the report."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from scipy import stats

from tests.decisions.logs import EVEN, clicks_on, experiment, slates_of, write_slates
from tests.support.server import START_SECONDS


def test_each_click_counts_once_for_the_user_who_was_shown_its_item(compare, tmp_path):
    new, old = slates_of("new", 100, shown=("x", "y", "z")), slates_of("old", 100)
    retried = [("old0-0", "old0", "old", ("first try",))]
    odd = [("", "old1", "old", "xy"), ("shared", "old2", "old", "xy"), ("shared", "new2", "new", "xyz")]
    write_slates(tmp_path / "log", EVEN, retried + new + old + odd)
    clicks = clicks_on(new[:150]) + clicks_on(new[:50], "y") + clicks_on(old[:60]) * 2
    strays = ["old0-0,first try,1", "old1-0,z,1", "shared,x,1", "unknown,x,1", "old99-0,x,0", "old99-1,x,"]
    figures = compare([*clicks, *strays], "--fixed-horizon")
    assert (figures["winner"], figures["baseline"]) == ("new", "old")
    measures = (
        "per_user slates_per_user per_slate clicks clicked diversity relevance_retained items_shown gini"
    )
    means = {
        name: [arm["users"], arm["slates"], *(arm["means"][each]["value"] for each in measures.split())]
        for name, arm in figures["arms"].items()
    }
    # Of the three items, old shows two equally often: a Gini of 1/3.
    assert means["new"] == pytest.approx([100, 201, 2, 2.01, 200 / 201, 200 / 201, 150 / 201, 0.5, 1, 3, 0])
    assert means["old"] == pytest.approx(
        [100, 202, 0.61, 2.02, 61 / 202, 61 / 202, 60 / 202, 0.5, 1, 2, 1 / 3]
    )
    # The interval is that of 100 users, and not of 200 slates.
    totals = [3] + [2] * 29 + [0] * 70
    expected = stats.ttest_1samp(totals, 0).confidence_interval()
    assert [figures["arms"]["old"]["means"]["per_user"][end] for end in ("low", "high")] == pytest.approx(
        expected
    )
    *left_out, blank = figures["notes"]
    assert blank == "a blank in clicks counts as 0, in 1 row"
    assert [re.match(r"left out: (\d+ \w+ \w+ \w+ \w+)", note)[1] for note in left_out] == [
        "1 slate followed by another",
        "60 clicks on items that",
        "1 outcome on items that",
        "1 outcome with a request_id",
        "1 outcome with a request_id",
    ]
    assert "Items shown to a sample of 10 users" in figures["out"]


def test_without_a_winner_it_says_how_many_more_users_would_tell(compare, tmp_path):
    new, old = slates_of("new", 500, 1), slates_of("old", 500, 1)
    write_slates(tmp_path / "log", EVEN, new + old)
    clicks = clicks_on(new[:260]) + clicks_on(old[:240])
    figures = compare(clicks, "--fixed-horizon")
    assert figures["winner"] is None
    # The textbook size for 52% against 48% at 80% power is 2,452 users in each arm.
    assert re.match(r"No clear winner\..* about 3,900 more users beyond these 1,000\.", figures["summary"])
    # With a daily look, (3.04 + 0.84)² / (1.96 + 0.84)² times as many are needed.
    assert " about 8,500 more users" in compare(clicks)["summary"]


def test_a_broken_split_or_too_few_users_give_no_verdict(compare, tmp_path):
    new, old = slates_of("new", 400), slates_of("old", 300)
    write_slates(tmp_path / "log", EVEN, new[:40] + old[:40] + new[40:] + old[40:])
    figures = compare(clicks_on(new))
    assert figures["winner"] is None
    assert "sample-ratio mismatch: old has 42.9% of the users for a share of 50.0%" in figures["summary"]
    for until in ("00:01:20", "00:00:02"):  # The second period has one user, and nothing of one arm.
        assert "too few users" in compare(clicks_on(new), "--until", f"1970-01-01T{until}")["summary"]


def test_an_uneven_split_is_no_mismatch_and_flatters_no_arms_exposure(compare, tmp_path):
    slates = slates_of("a", 900, 1) + slates_of("b", 100, 1) + slates_of("c", 100, 1)
    own_items = [(*slate[:3], ("x", slate[1])) for slate in slates]
    write_slates(tmp_path / "log", experiment({"a": 9, "b": 1, "c": 1}), own_items)
    figures = compare(clicks_on(slates[:1000:2] + slates[1000:]), "--baseline", "b")
    assert (figures["winner"], figures["baseline"], figures["split_p_value"]) == ("c", "b", 1)
    assert [arm["means"]["items_shown"]["value"] for arm in figures["arms"].values()] == [11, 11, 11]


def test_slates_under_other_weights_are_not_pooled(compare, tmp_path):
    """Everybody clicks on the second day, when `new` has most of the traffic."""
    first = slates_of("new", 300) + slates_of("old", 300)
    second = [(f"later{user}", f"later{user}", "new" if user % 10 else "old", "x") for user in range(1000)]
    write_slates(tmp_path / "log", EVEN, first)
    write_slates(tmp_path / "log", experiment({"new": 9, "old": 1}), second, start=86_400)
    clicks = clicks_on(first[::4] + second)
    figures = compare(clicks)
    assert figures["summary"].startswith("No clear winner")
    assert "1,000 slates served under other weights" in figures["notes"][0]
    assert compare(clicks, "--since", "1970-01-02")["arms"]["new"]["users"] == 900


def test_labels_that_cannot_be_used_are_refused_with_the_cause(compare, tmp_path):
    write_slates(tmp_path / "log", EVEN, slates_of("new", 5) + slates_of("old", 5))
    assert "no outcome has the request_id" in compare(["other,x,1"])
    assert "no outcome is on an item that its slate showed" in compare(["new0-0,q,1"])
    assert "has no rows" in compare([])
    assert "every label is 0" in compare(["new0-0,x,0"])
    assert "row 2 (line 3): 'often' is not a finite number" in compare(["new0-0,x,1", "new0-1,x,often"])
    assert "--request-column" in compare(["new0,x,1"], header="user_id,id,label")
    assert "--key-column" in compare(["new0,x,1"], header="user_id,id,label")
    assert "no outcome has the experiment_key" in compare(["NEW0,1"], header="experiment_key,label")
    assert "column 'experiment_key', row 2" in compare(["new0,1", ",1"], header="experiment_key,label")
    assert "--id-column" in compare(["new0-0,x,1"], header="request_id,film,label")
    assert "no column 'user'" in compare(["new0-0,x,1"], "--key-column", "user")
    assert "named twice" in compare(["new0-0,x,1"], *["--label-column", "label"] * 2)
    assert "is not a guardrail" in compare(["new0-0,x,1"], "--lower-is-better", "label")
    assert "must be a number above 0" in compare(["new0-0,x,1"], "--cap", "nan")
    assert "valid names: new, old" in compare(["new0-0,x,1"], "--baseline", "newer")
    assert "in that period" in compare(["new0-0,x,1"], "--since", "2020-01-01")
    assert "valid names: trial" in compare(["new0-0,x,1"], "--experiment", "other")
    assert compare(["new0-0;x;TRUE"], "--label-column", "click", header="\ufeffRequest ID;item_id;click")[
        "arms"
    ]
    (tmp_path / "out" / "report.html").write_text("mine")
    assert "--force" in compare(["new0-0,x,1"])


def test_a_row_of_totals_is_refused_and_a_real_user_with_that_much_is_not(compare, tmp_path):
    write_slates(tmp_path / "log", EVEN, slates_of("new", 30, 1) + slates_of("old", 30, 1))
    users = [f"{arm}{user}" for arm in ("new", "old") for user in range(1, 30)]
    rows, by_key = [f"{user},0.333" for user in users], {"header": "experiment_key,label"}
    assert "the row 'Gesamt' is the sum of all others" in compare([*rows, "Gesamt,19.314"], **by_key)
    assert compare([*rows, "new0,19.314"], **by_key)["arms"]
    assert compare([*(f"{user},0" for user in users), "new0,1", "stranger,1"], **by_key)["arms"]
    votes = [f"{user},{(-1) ** at}" for at, user in enumerate(users)]
    assert compare([*votes, "stranger,1", "other,1"], **by_key)["arms"]
    by_request = [*(f"{user}-0,2" for user in users), "Total,116"]
    assert "one row is the sum of all others" in compare(by_request, header="request_id,label")


def test_rows_are_all_clicks_only_if_no_column_could_say_otherwise(compare, tmp_path):
    write_slates(tmp_path / "log", EVEN, slates_of("new", 5) + slates_of("old", 5))
    clicks, wider = ["new0-0,x", "new1-0,y"], ["new0-0,x,0", "new1-0,y,1"]
    expected = compare([f"{row},1" for row in clicks])
    assert expected["arms"]["new"]["means"]["clicks"]["value"] == 0.2
    assert compare(clicks, header="request_id,id") == expected
    assert compare(clicks, "--id-column", "movieId", header="request_id,movieId") == expected
    assert compare([row.replace(",", ";") for row in clicks], header="request_id;id") == expected
    assert compare(wider, "--label-column", "", header="request_id,id,hour") == expected
    advice = '--label-column "" if every row is a click'
    assert advice in compare(wider, header="request_id,id,clicked")
    assert advice in compare(["new0-0,0,x", "new1-0,1,y"], header="request_id,,id")
    assert "no column 'clicked'" in compare(clicks, "--label-column", "clicked", header="request_id,id")


def test_empty_slates_are_counted_and_retain_no_relevance(compare, tmp_path):
    new = slates_of("new", 5, shown=())
    old = [*slates_of("old", 5), ("none", "old0", "old", ())]
    write_slates(tmp_path / "log", EVEN, new + old)
    figures = compare(["old0-0,x,1"])
    assert "relevance_retained" not in figures["arms"]["new"]["means"]
    assert figures["arms"]["old"]["means"]["clicks"]["value"] == pytest.approx(1 / 11)
    assert figures["notes"] == [
        "old served 1 empty slate, left out of relevance retained",
        "new served 10 empty slates, left out of relevance retained",
    ]


def test_a_row_without_a_click_needs_no_item(compare, tmp_path):
    """A left join of slates to clicks makes such rows."""
    write_slates(tmp_path / "log", EVEN, slates_of("new", 5) + slates_of("old", 5))
    figures = compare(["new0-0,,0", "new0-1,,", "new1-0,x,1"])
    assert figures["arms"]["new"]["means"]["clicks"]["value"] == 0.1
    assert "column 'id', row 2 (line 3): is empty" in compare(["new0-0,,0", "new0-1,,1"])


def test_names_stay_text_in_the_report_even_on_a_phone(compare, browse, tmp_path):
    name = "</h1><script>alert(1)</script>'$x^2$" + "w" * 60
    slates = [(f"r{at}", f"u{at}", name if at % 2 else "old", "x") for at in range(200)]
    write_slates(tmp_path / "log", experiment({"old": 1, name: 1}), slates)
    label = "<script>" + "v" * 60
    figures = compare(clicks_on(slates[1::2]), "--label-column", label, header=f"request_id,id,{label}")
    assert figures["winner"] == name
    seen = browse(tmp_path / "out" / "report.html", width=380)
    assert seen["headline"][0][0].startswith(f"{name} wins. Ship it")
    assert "script" not in seen["tags"]
    assert "simulated" not in seen["text"]
    assert seen["overflow"] == 0


def test_the_demo_finds_that_capacity_beats_top_k_for_simulated_users(cli, browse, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "slatewise", "demo", "--experiment"]
    out = subprocess.run(command, capture_output=True, text=True, check=True, timeout=START_SECONDS).stdout
    headline = re.search(
        r"^capacity wins\. Ship it: it brings \d+% more clicks per user than top-k\.$", out, re.M
    )[0]
    assert "These users were simulated" in out
    report = Path(re.search(r"Report: +(.*)", out)[1])
    arms, seen = json.loads(report.with_name("figures.json").read_text())["arms"], browse(report)
    assert sum(arm["users"] for arm in arms.values()) == 2000
    assert seen["headline"][0][0] == headline
    assert f"{arms['capacity']['means']['per_user']['value']:.3f}" in seen["cards"][0]
    assert "These users were simulated" in seen["text"]
    assert [width > 0 for width in seen["pictures"]] == [True]
    assert set(seen["addresses"]) == {"data:"}
    assert seen["overflow"] == 0
    steps = re.findall(r"^  slatewise ([^#\n]*)", out, re.MULTILINE)
    assert [cli(*step.split()).refusal for step in steps[:2]] == [None, None]
