"""A real cluster of three that loses nodes and moves keys. test_contract.py covers a healthy one."""

import pytest
from redis.crc import key_slot

from slatewise.catalog import CatalogConfig
from slatewise.catalog.redis.load import load
from slatewise_client.model.errors import InvalidInput
from tests.catalog.redis_servers import ClusterNode, running_cluster
from tests.catalog.tables import assert_numbered, look_up, numbered
from tests.support.server import eventually

IDS = range(300)


@pytest.fixture
def nodes(tmp_path):
    with running_cluster(tmp_path) as nodes:
        load(numbered(len(IDS)), CatalogConfig(redis=nodes[0].url))
        yield nodes


def ids_on(node):
    return {int(key.rpartition(b":")[2]) for key in node.client.keys("slatewise:item:*")}


def lacking(catalog):
    """The ids that a lookup of all cannot fetch."""
    found = look_up(catalog, IDS, "tags")
    lost = {item for item in IDS if not found.known[item]}
    assert found.unreachable == len(lost)
    return lost


def test_an_outage_of_any_one_node_costs_only_its_own_items(nodes, opened):
    catalog = opened(nodes[0].url, cache_bytes=0, timeout=0.5)
    for node in nodes:
        own = ids_on(node)
        assert 0 < len(own) < len(IDS)
        with node.frozen():
            eventually(lambda own=own: lacking(catalog) == own)
        eventually(lambda: not lacking(catalog))


def test_a_dead_node_costs_every_item_where_redis_requires_full_coverage(nodes, opened):
    catalog = opened(nodes[0].url, cache_bytes=0)
    for node in nodes:
        node.client.config_set("cluster-require-full-coverage", "yes")
        node.client.config_set("cluster-node-timeout", 500)
    nodes[2].stop()
    eventually(lambda: lacking(catalog) == set(IDS))
    nodes[2].start()
    eventually(lambda: not lacking(catalog))


def test_a_user_who_cannot_find_the_nodes_is_refused_until_given_what_the_message_names(nodes, opened):
    def allow(*rules):
        for node in nodes:
            node.client.execute_command("ACL", "SETUSER", "reader", "on", ">secret", "~*", *rules)

    url, needed = nodes[0].url.replace("//", "//reader:secret@"), ["+cluster|slots", "+command", "+asking"]
    allow("+@read")
    with pytest.raises(InvalidInput, match="is a cluster") as refusal:
        opened(url)
    assert str(refusal.value).endswith(" ".join(needed))
    allow("-@all", "+hmget", *needed)
    assert_numbered(look_up(opened(url), IDS, "tags"), IDS)


def test_recovers_after_every_node_restarts(nodes, opened):
    catalog = opened(nodes[0].url, cache_bytes=0)
    for node in nodes:
        node.stop()
    assert lacking(catalog) == set(IDS)
    for node in nodes:
        node.start()
    eventually(lambda: not lacking(catalog))
    assert_numbered(look_up(catalog, IDS, "tags"), IDS)


def test_follows_a_key_while_its_slot_moves_and_after(nodes, opened):
    catalog = opened(nodes[0].url, cache_bytes=0)
    source, target, _ = nodes
    slot = key_slot(b"slatewise:item:%d" % min(ids_on(source)))
    target.cluster("SETSLOT", slot, "IMPORTING", source.cluster("MYID"))
    source.cluster("SETSLOT", slot, "MIGRATING", target.cluster("MYID"))
    source.client.migrate("127.0.0.1", target.port, source.cluster("GETKEYSINSLOT", slot, 100), 0, 30_000)
    assert_numbered(look_up(catalog, IDS, "tags"), IDS)
    for node in (target, source, nodes[2]):
        node.cluster("SETSLOT", slot, "NODE", target.cluster("MYID"))
    for _ in range(2):
        assert_numbered(look_up(catalog, IDS, "tags"), IDS)
    assert catalog.fetch_failures == 0


def test_follows_a_failover_of_the_node_in_its_url(nodes, opened, tmp_path):
    primary, own = nodes[0], ids_on(nodes[0])
    catalog = opened(primary.url, cache_bytes=0)
    with ClusterNode(tmp_path / "replica") as replica:
        for node in nodes:
            replica.meet(node)
        eventually(replica.is_ready)
        replica.cluster("REPLICATE", primary.cluster("MYID"))
        eventually(lambda: replica.client.dbsize() == primary.client.dbsize())
        primary.kill()
        assert lacking(catalog) == own
        replica.cluster("FAILOVER", "TAKEOVER")
        eventually(lambda: not lacking(catalog))
        assert_numbered(look_up(catalog, IDS, "tags"), IDS)
