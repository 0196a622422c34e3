"""New versions of the config and the catalog, under a real server."""

import signal

import pytest
import yaml

from slatewise.catalog import CatalogConfig
from slatewise.catalog.redis.load import load
from tests.catalog.redis_servers import RedisServer
from tests.catalog.tables import ListTable
from tests.service.calls import TIMEOUT, TWINS, build_catalog, connected, request, under_load
from tests.support.server import eventually, running_server, write_config

QUICK = ("--reload-interval", 0.02)
BY_ID = request({"ids": TWINS["ids"], "scores": TWINS["scores"]}, k=2)
B_LIKE_A = {"a": [1, 0], "b": [1, 0], "c": [0, 1]}
C_LIKE_A = {"a": [1, 0], "b": [0, 1], "c": [1, 0]}


def policy(**fields):
    return {"policies": {"default": fields}}


def swap_config_map(folder, number, config):
    """Update a folder as the kubelet does: a new hidden folder, and one rename of the `..data` link."""
    (folder / f"..{number}").mkdir()
    (folder / f"..{number}" / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "..data_tmp").symlink_to(f"..{number}")
    (folder / "..data_tmp").replace(folder / "..data")


def test_no_call_fails_or_mixes_versions_across_reloads_under_load(tmp_path):
    def config(weight):
        return {
            "catalogs": {"videos": {"path": "videos"}},
            **policy(relevance_weight=weight, catalog="videos"),
        }

    def call():
        response = stub.Rerank(BY_ID, timeout=TIMEOUT)
        return response.applied.relevance_weight, response.applied.catalog_version, "".join(response.ids)

    version = build_catalog(tmp_path / "videos", B_LIKE_A)
    swap_config_map(tmp_path, 0, config(0.1))
    (tmp_path / "config.yaml").symlink_to("..data/config.yaml")
    expected = [(0.1, version, "ac")]
    with running_server(tmp_path / "config.yaml", *QUICK) as server, connected(server) as stub:
        with under_load(call) as outcomes:
            vectors = B_LIKE_A
            for step, weight in enumerate([0.9, 0.2, 0.3, 0.8, 0.4, 0.5], 1):
                for change in ("config", "catalog"):
                    eventually(lambda: outcomes[expected[-1]] > 20)
                    if change == "config":
                        swap_config_map(tmp_path, step, config(weight))
                    else:
                        vectors = C_LIKE_A if vectors is B_LIKE_A else B_LIKE_A
                        version = build_catalog(tmp_path / "videos", vectors)
                    expected.append(
                        (weight, version, "ac" if vectors is B_LIKE_A and weight < 0.52 else "ab")
                    )
            eventually(lambda: outcomes[expected[-1]] > 20)
        assert outcomes.keys() == set(expected)
        metrics = server.metrics()
        assert [metrics("slatewise_reloads_total", kind=kind) for kind in ("config", "catalog")] == [6, 6]
        assert metrics("slatewise_reload_failures_total") == 0
        assert metrics("slatewise_slates_total") == outcomes.total()


def test_a_bad_config_keeps_the_last_good_one():
    good = policy(relevance_weight=0.5)
    bad = {
        "relevance_weight: must be": policy(relevance_weight=5),
        "line 1": "policies: {",
        "empty": "",
        "nowhere": {"catalogs": {"videos": {"path": "nowhere"}}},
        "needs a restart": {"limits": {"max_message_bytes": 1000}},
    }
    with running_server(good, *QUICK, "--strategy", "msd") as server, connected(server) as stub:
        for count, (named, config) in enumerate(bad.items(), 1):
            write_config(server.config_path, config)
            failures = eventually(lambda count=count: server.logs("reload_failed")[count - 1 :])
            assert named in failures[0]["error"]
            eventually(lambda: server.metrics()("slatewise_last_reload_successful", kind="config") == 0)
            assert stub.Rerank(request()).applied.relevance_weight == 0.5
            assert server.get("/readyz")[0] == 200
        assert server.metrics()("slatewise_reload_failures_total", kind="config") == len(bad)

        write_config(server.config_path, good)
        eventually(lambda: server.metrics()("slatewise_last_reload_successful", kind="config") == 1)
        write_config(server.config_path, policy(relevance_weight=0.25))
        eventually(lambda: stub.Rerank(request()).applied.relevance_weight == 0.25)
        assert stub.Rerank(request()).applied.strategy == "msd"  # flags outlive reloads


def test_a_bad_catalog_keeps_the_last_good_one(tmp_path):
    topics = ["x", "x", "y"]
    version = build_catalog(tmp_path, B_LIKE_A, topic=topics)
    (snapshot,) = (path for path in tmp_path.iterdir() if path.stat().st_size)
    config = policy(caps=[{"attribute": "topic", "max_count": 1}])
    with running_server(config, *QUICK, "--catalog", tmp_path) as server, connected(server) as stub:
        (tmp_path / "half").write_bytes(snapshot.read_bytes()[:200])
        (tmp_path / "half").replace(snapshot)
        assert str(tmp_path) in eventually(lambda: server.logs("reload_failed"))[0]["error"]
        build_catalog(tmp_path, B_LIKE_A)
        assert "lacks 'topic'" in eventually(lambda: server.logs("reload_failed")[1:])[0]["error"]
        response = stub.Rerank(BY_ID)
        assert (response.ids, response.applied.catalog_version) == (["a", "c"], version)
        assert server.metrics()("slatewise_last_reload_successful", kind="catalog") == 0

        version = build_catalog(tmp_path, B_LIKE_A, topic=topics)
        eventually(lambda: server.metrics()("slatewise_last_reload_successful", kind="catalog") == 1)
        assert stub.Rerank(BY_ID).applied.catalog_version == version


def test_a_config_that_moves_a_catalog_waits_until_the_new_place_can_serve(tmp_path):
    def config(**catalog):
        caps = [{"attribute": "topic", "max_count": 1}]
        return {"catalogs": {"videos": catalog}, **policy(catalog="videos", caps=caps)}

    def served():
        response = stub.Rerank(BY_ID, timeout=TIMEOUT)
        return "".join(response.ids), response.applied.catalog_version

    version = build_catalog(tmp_path / "whole", B_LIKE_A, topic=["x", "x", "y"])
    build_catalog(tmp_path / "bare", B_LIKE_A)
    with (
        RedisServer(tmp_path / "redis") as redis,
        running_server(config(path=str(tmp_path / "whole")), *QUICK) as server,
        connected(server) as stub,
    ):
        bad = {
            "lacks 'topic'": config(path=str(tmp_path / "bare")),
            "has no typo:meta": config(redis=redis.url, prefix="typo"),
            "has no next:meta": config(redis=redis.url, prefix="next", timeout=30),
        }
        for count, (named, moved) in enumerate(bad.items()):
            write_config(server.config_path, moved)
            assert named in eventually(lambda count=count: server.logs("reload_failed")[count:])[0]["error"]
            assert served() == ("ac", version)

        table = ListTable(list(B_LIKE_A), list(B_LIKE_A.values()), topic=["x", "y", "x"])
        version = load(table, CatalogConfig(redis=redis.url, prefix="next")).version
        eventually(lambda: served() == ("ab", version))
        eventually(lambda: len(redis.client.client_list()) <= 3)  # the test's, a watcher's and a fetch's
        assert sum("next:meta" in entry["message"] for entry in server.logs("redis_layout")) <= 2
        assert server.metrics()("slatewise_reload_failures_total") == len(bad)


def test_redis_is_found_after_a_start_without_it_even_with_reloads_off(tmp_path):
    with RedisServer(tmp_path) as redis:
        load(ListTable(list(B_LIKE_A), list(B_LIKE_A.values())), CatalogConfig(redis=redis.url))
        redis.stop()
        flags = ("--catalog", redis.url, "--lambda", 0.5, "--reload-interval", 0)
        with running_server(None, *flags) as server, connected(server) as stub:
            assert stub.Rerank(BY_ID).ids == ["a", "b"]
            redis.start()
            eventually(lambda: stub.Rerank(BY_ID).ids == ["a", "c"])


def test_a_policy_with_a_broken_plug_in_is_a_bad_config(tmp_path):
    (tmp_path / "odd-1.dist-info").mkdir()
    (tmp_path / "odd-1.dist-info" / "METADATA").write_text("Name: odd\nVersion: 1\n")
    (tmp_path / "odd-1.dist-info" / "entry_points.txt").write_text("[slatewise.strategies]\nodd = odd:ODD\n")
    (tmp_path / "odd.py").write_text("from slatewise.engine.registry import *\nODD = Strategy('odd_absent')")
    env, cause = {"PYTHONPATH": str(tmp_path)}, "policies.default: plug-in 'odd' failed to load"
    with running_server(policy(), *QUICK, env=env) as server, connected(server) as stub:
        write_config(server.config_path, policy(strategy="odd"))
        assert cause in eventually(lambda: server.logs("reload_failed"))[0]["error"]
        assert stub.Rerank(request()).applied.strategy == "mmr"
    with (
        pytest.raises(AssertionError, match=f"slatewise: {cause}"),
        running_server(policy(strategy="odd"), env=env),
    ):
        pass


def test_sighup_reloads_and_overrides_follow_the_new_version():
    override = request(policy={"strategy": "msd"})
    with running_server(policy(), "--reload-interval", 0) as server, connected(server) as stub:
        write_config(server.config_path, policy(relevance_weight=0.25))
        assert stub.Rerank(override).applied.relevance_weight == 0.7
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: stub.Rerank(override).applied.relevance_weight == 0.25)
