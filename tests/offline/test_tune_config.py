"""The config that `tune` writes: the user's own file, with one policy changed."""

import difflib
import json
import re
from unittest import mock

import pytest

from slatewise.config.file import load_config

LIVE_CONFIG = """
catalogs:
  default: {path: items}
  remote: {redis: "redis://localhost:1/0", timeout: 0.2}
policies:
  home: {relevance_weight: 0.3, lookback: 5, capacity: 1}
  search: &search {catalog: default, caps: [{attribute: code, value: "1e3", max_count: 0}]}
  7: *search
  default:
experiments:
  split: {salt: "007", arms: [{policy: home, weight: 1}, {policy: search, weight: 3}]}
limits: {max_candidates: 900}
"""


def test_the_written_config_is_the_whole_config_with_one_policy_tuned(cli, generated, write, tmp_path):
    live = write(LIVE_CONFIG, "live.yaml")
    flags = ("--config", live, "--policy", "home", "--strategy", "dpp", "--lambda", 0.9, "--budget", 1)
    assert cli("tune", generated, "--out", tmp_path / "out", *flags).refusal is None
    before, after = load_config(live), load_config(tmp_path / "out" / "config.yaml")
    home = before.policies["home"].override({"strategy": "dpp", "relevance_weight": 0.9})
    control = before.policies["home"].override({"relevance_weight": 1})
    assert after.policies == {**before.policies, "home": home, "home-control": control}
    assert (after.catalogs, after.limits) == (before.catalogs, before.limits)
    assert after.experiments["split"] == before.experiments["split"]
    assert [arm.policy for arm in after.experiments["home-trial"].arms] == ["home", "home-control"]


def test_added_names_take_the_place_of_none_of_the_users(cli, generated, write, tmp_path):
    cli(
        "catalog",
        "build",
        write("id,embedding\na,[" + "1 " * 16 + "]\n", "items.csv"),
        "--out",
        tmp_path / "new",
    )
    live = write("catalogs: {default: {path: old}}\npolicies: {control: {catalog: default}}", "live.yaml")
    flags = (
        "--config",
        live,
        "--catalog",
        tmp_path / "new",
        "--strategy",
        "mmr",
        "--lambda",
        0.7,
        "--budget",
        1,
    )
    assert cli("tune", generated, "--out", tmp_path / "out", *flags).out.startswith("Use mmr")
    after = load_config(tmp_path / "out" / "config.yaml")
    paths = {name: after.catalogs[policy.catalog].path for name, policy in after.policies.items()}
    assert paths == {"control": str(tmp_path / "old"), "default": str(tmp_path / "new")}
    assert not after.experiments


COMMENTED = """\
# Owned by the feed team.
---
policies:
    # The home page.
    home: &home   # Others build on it.
        strategy: "mmr"    # since May
        relevance_weight: 0.70

        caps:
          - {attribute: genre, max_count: 4}  # Editors asked for it.
          # - {attribute: creator, max_count: 1}

    # Top-k.
    plain:
        <<: *home  # the same rules
        relevance_weight: 1
    copy: *home  # the same
    search:  # on its own
        strategy: 'ssd'  # Tune again in June.
        relevance_weight: &unused 0.5
        lookback: 4

    # Not yet set.
    blank:   # the defaults

# Live tests.
experiments:
    split: {salt: "a # b", arms: [home, plain]}  # half each
# The end.
"""
SCALARS = """\
policies:
  home:
    relevance_weight: 3e-1
  codes:
    filters:
    - {attribute: code, any_of: [yes, no, on, 010, 0o7, 0x1F, 1e3, 1_000, +1, 1:30, .inf, 2024-01-01, "é", =]}
    min_score: 1e3
    lookback: ~
    lower_is_better: False
experiments:
  no: {salt: 2024-01-01T10:00:00Z, arms: [home]}
"""
CONFIGS = {
    "an anchor that others use": (COMMENTED, "home"),
    "a merge": (COMMENTED, "plain"),
    "an alias": (COMMENTED, "copy"),
    "a plain policy": (COMMENTED, "search"),
    "a null policy": (COMMENTED, "blank"),
    "an absent policy": (COMMENTED, "default"),
    "scalars that YAML 1.1 and 1.2 read differently": (SCALARS, "home"),
    "a directive": (f"%YAML 1.1\n---\n{SCALARS}...\n", "home"),
    "an empty file": ("", "default"),
    "only comments": ("# Nothing yet.\n---\n# Soon.", "default"),
    "a null file": ("null  # Nothing yet.\n", "default"),
    "an empty section": ("policies: {}  # none\n# Limits.\nlimits: {max_candidates: 900}\n", "default"),
    "flow style": ("{policies: {home: &a {lookback: 3}, b: {<<: *a}}}  # all\n", "home"),
    "flow style over lines": (
        "policies: {  # one\n  a: {},  # two\n  # three\n  home: {}\n}  # four\n",
        "home",
    ),
    "JSON": (json.dumps({"policies": {"home": {"strategy": "msd", "lookback": None}}}, indent=2), "home"),
    "shared values": (
        "policies:\n  home: {strategy: &s msd, relevance_weight: &w 0.5}\n"
        "  b: {strategy: *s, min_relevance_retained: *w}\n",
        "home",
    ),
    "a merge of several": (
        "policies:\n  a: &a {lookback: 2}\n  b: &id001 {lookback: 3, strategy: ssd}\n"
        "  home: &home\n    <<: [*a, *id001]\n  c: {<<: *home}\n",
        "home",
    ),
    "a policy in a merged section": ("policies:\n  <<:\n    home: {lookback: 2}  # old\n  b: {}\n", "home"),
    "a shared null": ("policies:\n  home: &none\n  b: *none\n", "home"),
    "a number for a name": ("policies:\n  7: {lookback: 2}  # seven\n", "7"),
    "a block of text": (
        "experiments:\n  e:\n    salt: >-  # why\n      a\n      b\n    arms: [default]\n",
        "default",
    ),
    "shared relative paths": (
        "catalogs:\n  a: &a\n    path: items  # nightly\n  b: {<<: *a, mmap: true}\n  c: *a\n",
        "default",
    ),
}


@pytest.fixture
def tune(cli, generated, tmp_path):
    """Tunes a policy to dpp at 0.9, and gives the path of the config."""

    def run(config, name, *flags, out="out"):
        flags += ("--config", config, "--policy", name, "--strategy", "dpp", "--lambda", 0.9, "--budget", 1)
        outcome = cli("tune", generated, "--out", tmp_path / out, *flags)
        assert outcome.out.startswith("Use dpp at λ = 0.9."), outcome.refusal
        return tmp_path / out / "config.yaml"

    return run


def assert_only_that_policy_changed(live, written, name, **flags):
    before, after = load_config(live), load_config(written)
    start, prefix = before.policies[name].override(flags), "" if name == "default" else f"{name}-"
    assert after.policies == {
        **before.policies,
        name: start.override({"strategy": "dpp", "relevance_weight": 0.9}),
        f"{prefix}control": start.override({"relevance_weight": 1}),
    }
    assert after.experiments == {**before.experiments, f"{prefix}trial": mock.ANY}
    assert (after.catalogs, after.limits) == (before.catalogs, before.limits)


@pytest.mark.parametrize(("text", "name"), CONFIGS.values(), ids=CONFIGS)
def test_comments_anchors_and_other_policies_are_kept(tune, write, text, name):
    live = write(text, "live.yaml")
    written = tune(live, name)
    assert_only_that_policy_changed(live, written, name)
    for kept in ("# .*", r"&\w+"):
        assert set(re.findall(kept, text)) <= set(re.findall(kept, written.read_text()))


def test_only_the_tuned_lines_change_and_additions_go_above_the_next_heading(tune, write):
    written = tune(write(COMMENTED, "live.yaml"), "search").read_text()
    changes = difflib.ndiff(COMMENTED.splitlines(), written.splitlines())
    assert [line for line in changes if line.startswith("-")] == [
        "-         strategy: 'ssd'  # Tune again in June.",
        "-         relevance_weight: &unused 0.5",
    ]
    assert "        strategy: dpp  # Tune again in June.\n        relevance_weight: &unused 0.9\n" in written
    assert "    blank:   # the defaults\n    search-control:\n" in written
    assert "\n\n# Live tests.\nexperiments:\n" in written


def test_comments_on_aliased_items_stay_on_their_lines(tune, write):
    shared = (
        "policies:\n  a:\n    filters:\n      - &f {attribute: genre, any_of: [x], negate: true}\n"
        "  b:\n    filters:\n      # Legal asks for this.\n      - *f  # why\n"
        "  c:\n    filters:\n      - *f  # and why here\n"
    )
    assert shared in tune(write(f"{shared}  home: {{}}\n", "live.yaml"), "home").read_text()


def test_scalars_keep_their_spelling(tune, write):
    written = tune(write(SCALARS, "live.yaml"), "home").read_text()
    assert SCALARS[SCALARS.index("  codes:") : SCALARS.index("experiments:")] in written


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(tune, write, encoding):
    live = write(COMMENTED.replace("\n", "\r\n").encode(encoding), "live.yaml")
    assert_only_that_policy_changed(live, written := tune(live, "home"), "home")
    assert "# since May\n" in written.read_text()


def test_flags_change_only_the_tuned_policy(tune, write):
    live = write(COMMENTED, "live.yaml")
    assert_only_that_policy_changed(live, tune(live, "home", "--lookback", 2), "home", lookback=2)


def test_tuning_the_written_config_again_to_the_same_policy_changes_nothing(tune, write):
    first = tune(write(COMMENTED, "live.yaml"), "home")
    assert tune(first, "home", out="again").read_text() == first.read_text()


def test_an_edit_that_would_change_another_policy_is_not_written(tune, write):
    live = write(COMMENTED, "live.yaml")
    with mock.patch("slatewise.offline.tuning.yaml_document.Document._uses", return_value=1):
        written = tune(live, "home")
    assert_only_that_policy_changed(live, written, "home")
    notes = json.loads(written.with_name("figures.json").read_text())["notes"]
    assert "its copy has no comments or anchors" in "".join(notes)
