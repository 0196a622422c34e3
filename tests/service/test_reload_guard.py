"""A reload that newly needs an attribute which neither the catalog nor the callers supply."""

import signal
import tracemalloc
from contextlib import contextmanager

from slatewise.catalog import CatalogConfig
from slatewise.catalog.redis.load import load
from slatewise.service.recent_requests import RecentRequests
from tests.catalog.redis_servers import RedisServer
from tests.catalog.tables import ListTable
from tests.service.calls import TIMEOUT, TWINS, build_catalog, connected, request
from tests.support.server import eventually, running_server, write_config

VECTORS = {"a": [1, 0], "b": [1, 0], "c": [0, 1]}
STOCK = [False, True, True]


def needing(attribute, **fields):
    return {"filters": [{"attribute": attribute, "any_of": [True]}], **fields}


def sending(*attributes, **fields):
    columns = {name: {"values": ["false", "true", "true"]} for name in attributes}
    return request(TWINS | {"attributes": columns}, **fields)


class Reloading:
    """A server that reloads only when it is told to."""

    def __init__(self, server, stub, catalogs):
        self.server, self._stub, self._catalogs = server, stub, catalogs

    def call(self, *attributes, times=1, **fields):
        for _ in range(times):
            response = self._stub.Rerank(sending(*attributes, **fields), timeout=TIMEOUT)
        return response.ids

    def reload(self, experiments=None, **policies):
        """Why the config is refused, or None once it is in use."""

        def outcomes():
            entries = (each for each in self.server.logs() if each["event"] in ("reloaded", "reload_failed"))
            return [each for each in entries if each["kind"] == "config"]

        seen = len(outcomes())
        config = {"catalogs": self._catalogs, "policies": policies, "experiments": experiments or {}}
        write_config(self.server.config_path, config)
        self.server.process.send_signal(signal.SIGHUP)
        return eventually(lambda: outcomes()[seen:])[0].get("error")


@contextmanager
def serving(catalogs, experiments=None, **policies):
    config = {"catalogs": catalogs, "policies": policies, "experiments": experiments or {}}
    with running_server(config, "--reload-interval", 0) as server, connected(server) as stub:
        yield Reloading(server, stub, catalogs)


def test_a_misspelt_attribute_is_refused_and_the_old_config_serves(tmp_path):
    for name, columns in {"shop": {"in_stock": STOCK}, "bare": {}}.items():
        build_catalog(tmp_path / name, VECTORS, **columns)
    catalogs = {name: {"path": str(tmp_path / name)} for name in ("shop", "bare")}
    typo = needing("instock_flag", catalog="shop")
    with serving(catalogs, default=needing("in_stock", catalog="shop")) as live:
        assert "no request with the policy_name 'default' has come yet" in live.reload(default=typo)
        live.call()
        assert live.reload(default=typo).endswith(
            "policies.default.filters[0]: needs 'instock_flag', but the catalog 'shop' lacks it "
            "(did you mean 'in_stock'?), and over 5% of the recent requests for 'default' lack it"
        )
        assert "the catalog 'bare' lacks it" in live.reload(default=needing("in_stock", catalog="bare"))
        assert "the policy has no catalog" in live.reload(default=needing("in_stock"))
        assert live.call() == ["b", "c"]
        eventually(lambda: live.server.metrics()("slatewise_last_reload_successful", kind="config") == 0)

        build_catalog(tmp_path / "shop", VECTORS, instock_flag=[True, True, False])
        assert live.reload(default=typo) is None  # The config and its catalog came together.
        assert live.call() == ["a", "b"]


def test_a_stray_request_is_not_enough_and_the_config_is_taken_once_callers_send_it():
    with running_server({}, "--reload-interval", 0.02) as server, connected(server) as stub:
        live = Reloading(server, stub, {})
        live.call(times=30)
        live.call("fresh")
        assert "needs 'fresh'" in live.reload(default=needing("fresh"))
        live.call("fresh", times=30)
        assert "a" in live.call()
        eventually(lambda: "a" not in live.call("fresh", times=100))
        assert len(server.logs("reload_failed")) == 1


def test_only_what_is_newly_needed_is_judged():
    jaccard = {"similarity": [{"kind": "jaccard", "attribute": "tags"}]}
    with serving({}, default={}, broken=needing("absent")) as live:
        live.call("sent", times=30)
        live.call()  # One probe among them stops nothing.
        assert live.reload(default=needing("sent"), broken=needing("absent", relevance_weight=1)) is None
        assert live.reload(default=jaccard | {"relevance_weight": 1}) is None  # Only measures read it.
        assert "similarity[0]: needs 'tags'" in live.reload(default=jaccard)
        assert "intent_attribute: needs 'topic'" in live.reload(default={"intent_attribute": "topic"})


def test_an_arm_takes_its_experiments_requests():
    def trial(weight):
        return {"home": {"salt": "s", "arms": ["control", {"policy": "new", "weight": weight}]}}

    with serving({}, home={}) as live:
        live.call("sent", policy_name="home", experiment_key="ann")
        live.call("other")
        error = live.reload(trial(1), control={}, new=needing("other"))
        assert "policies.new.filters[0]: needs 'other'" in error
        assert "requests for 'home' lack it" in error
        assert live.reload(trial(0), control={}, new=needing("other")) is None
        assert "needs 'other'" in live.reload(trial(2), control={}, new=needing("other"))
        assert live.reload(trial(1), control={}, new=needing("sent")) is None


def test_policies_without_requests_do_not_hold_a_config_back(tmp_path):
    build_catalog(tmp_path, VECTORS)
    plain, sent = {"catalog": "shop"}, needing("sent", catalog="shop")
    with serving({"shop": {"path": str(tmp_path)}}, busy=plain, idle=plain, inline={}) as live:
        live.call("sent", policy_name="busy")
        assert (
            live.reload(busy=sent, idle=sent, inline=needing("x"), new=needing("y", catalog="shop")) is None
        )
        assert live.call("y", policy_name="new") == ["b", "c"]


def test_a_redis_catalog_supplies_what_it_is_known_to_have(tmp_path):
    with RedisServer(tmp_path) as redis:
        catalogs = {"shop": {"redis": redis.url, "timeout": 30}}
        with serving(catalogs, default={"catalog": "shop"}) as live:
            live.call()
            stocked = needing("in_stock", catalog="shop")
            assert "the catalog 'shop' is out of reach" in live.reload(default=stocked)
            load(
                ListTable(list(VECTORS), list(VECTORS.values()), in_stock=STOCK),
                CatalogConfig(redis=redis.url),
            )
            eventually(lambda: live.server.logs("reloaded"))
            assert "did you mean 'in_stock'" in live.reload(default=needing("instock_flag", catalog="shop"))
            assert live.reload(default=stocked) is None
            assert live.call() == ["b", "c"]


def test_the_record_of_requests_is_small_whatever_names_they_send():
    requests = [sending(*(f"{number}-{name}-{'x' * 1000}" for name in range(400))) for number in range(5)]
    recent = RecentRequests()
    tracemalloc.start()
    try:
        for each in requests * 200:
            recent.add(each)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2**20
