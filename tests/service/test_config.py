import pytest

from slatewise.config.file import load_config, parse_config
from slatewise.engine.policy import Policy
from slatewise.engine.rules.caps import Cap
from slatewise_client.model.errors import InvalidInput

FULL = """
catalogs:
  videos: {path: catalogs/videos}
policies:
  default: &base {relevance_weight: 0.6, catalog: videos}
  control: {<<: *base, relevance_weight: 1}
experiments:
  home: {salt: spring, arms: [{policy: default, weight: 9}, {policy: control, weight: 1}]}
limits: {max_candidates: 5_000}
"""


def parsed(text):
    return parse_config(text.encode(), "policies.yaml")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_full_config(tmp_path, encoding, newline):
    (tmp_path / "config.yaml").write_text(FULL, encoding, newline=newline)
    config = load_config(tmp_path / "config.yaml")
    assert config.policies["control"] == Policy(relevance_weight=1, catalog="videos")
    assert config.catalogs["videos"].path == str(tmp_path / "catalogs" / "videos")
    assert config.experiments["home"].shares["control"] * 10 == 1
    assert (config.limits.max_candidates, config.limits.max_batch) == (5000, 1000)


@pytest.mark.parametrize("text", ["", "# nothing yet", "{}", "policies:", "policies: {default: }", "limits:"])
def test_there_is_always_a_default_policy(text):
    assert parsed(text).policies == {"default": Policy()}


@pytest.mark.parametrize("value", ["NO", "off", "007", "1:30", "2024-01-01", "0x10", "42"])
def test_values_are_read_as_they_look(value):
    config = parsed(
        f"policies: {{default: {{min_score: 1e-3, caps: [{{attribute: a, max_count: 1, value: {value}}}]}}}}"
    )
    assert config.policies["default"] == Policy(min_score=0.001, caps=[Cap(1, "a", value)])


def test_flags_set_only_the_default_policy():
    config = parsed(FULL).with_default({"strategy": "msd"}, "elsewhere")
    assert config.policies["default"] == Policy("msd", 0.6, catalog="default")
    assert config.policies["control"] == Policy(relevance_weight=1, catalog="videos")
    assert config.catalogs["default"].path == "elsewhere"


def test_the_default_may_be_an_experiment():
    config = parsed("{policies: {a: , b: }, experiments: {default: {salt: s, arms: [a, b]}}}")
    assert list(config.policies) == ["a", "b"]
    with pytest.raises(InvalidInput, match="is an experiment"):
        config.with_default({"strategy": "msd"})


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("policy: {}", "'policy'; valid names: catalogs, experiments, limits, policies"),
        ("policies: {home: {lambda: 1}}", "policies.home.field: unknown name 'lambda'"),
        ("policies: {home: {relevance_weight: 2}}", "policies.home.relevance_weight: must be"),
        ("policies: {home: {strategy: capacity}}", "policies.home.intent_attribute: required"),
        ("policies: {home: {catalog: videos}}", "policies.home.catalog: unknown name 'videos'"),
        ("policies: [home]", "policies: must be a mapping"),
        ("policies:\n  a: {}\n  a: {}", "line 3: the key 'a' is given twice"),
        ("policies:\n\ta: {}", "line 2"),
        ("limits: {max_batch: 0}", "limits.max_batch"),
        ("catalogs: {videos: {}}", "catalogs.videos.path"),
        ("experiments: {home: {arms: [default]}}", "experiments.home.salt: required"),
        ("experiments: {home: {salt: s, arms: [new]}}", "experiments.home.arms[0].policy: unknown name"),
        ("experiments: {home: {salt: s, arms: [default, default]}}", "already has an arm"),
        ("experiments: {home: {salt: s, arms: [{policy: default, weight: 0}]}}", "weight above 0"),
        ("{policies: {a: }, experiments: {a: {salt: s, arms: [a]}}}", "a policy has the same name"),
        ("policies: !!python/object:os.system {}", "is not allowed"),
        ("limits: {max_batch: !!int many}", "is not allowed"),
        ('policies: {"\\ud800": }', "half of a character"),
        ("policies: &loop {a: *loop}", "aliases"),
        (ALIAS_BOMB, "aliases"),
        ("[" * 5000, "nested too deeply"),
        ("#" * 2**21, "larger than"),
    ],
    ids=lambda value: value[:30],
)
def test_a_refusal_names_the_file_and_the_cause(text, named):
    with pytest.raises(InvalidInput) as caught:
        parsed(text)
    assert str(caught.value).startswith("policies.yaml: ")
    assert named in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "catalog", ["redis://:hunter2@db", "{redis: 'redis://:hunter2@db}", "{redis: 'http://:hunter2@db'}"]
)
def test_a_refusal_never_shows_a_password(catalog):
    with pytest.raises(InvalidInput) as caught:
        parsed(f"catalogs:\n  videos: {catalog}")
    assert "hunter2" not in str(caught.value)
