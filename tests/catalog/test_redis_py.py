"""What the Redis catalog assumes of redis-py beyond its documentation. Run these before raising its cap."""

import socket

from redis import Redis, RedisCluster
from redis.connection import parse_url
from redis.crc import key_slot


def new_connection(pool, **options):
    return pool.connection_class(**pool.connection_kwargs | options)


def test_a_connection_is_logged_in_and_has_nothing_unread_on_its_socket(own_redis):
    own_redis.client.config_set("requirepass", "secret")
    connection = new_connection(Redis.from_url(own_redis.url, password="secret", protocol=2).connection_pool)
    assert connection._sock is None  # Making one opens nothing.
    connection.connect()
    opened = connection._sock
    assert isinstance(opened, socket.socket)
    opened.sendall(b"HMGET missing field\r\n")
    assert opened.recv(100) == b"*1\r\n$-1\r\n"  # Protocol 3 would write the nil as an underscore.
    connection.disconnect()
    assert opened.fileno() == -1


def test_the_cache_of_slots_lists_each_keys_primary_first_and_can_be_filled_again(shared_cluster):
    with RedisCluster.from_url(shared_cluster[0].url) as cluster:
        cluster.nodes_manager.slots_cache.clear()
        cluster.nodes_manager.initialize()
        primaries = {
            slot: f"{host}:{port}"
            for (first, last), nodes in cluster.cluster_slots().items()
            for host, port in [nodes["primary"]]
            for slot in range(first, last + 1)
        }
        for key in (b"", b"a", b"slatewise:item:{7}", "é".encode(), *(b"%d" % n for n in range(20))):
            assert key_slot(key) == cluster.cluster_keyslot(key)
            assert cluster.nodes_manager.slots_cache[key_slot(key)][0].name == primaries[key_slot(key)]


def test_the_options_of_a_pool_lead_to_another_node_when_the_address_is_replaced(shared_cluster):
    seed, other = shared_cluster[:2]
    connection = new_connection(Redis.from_url(seed.url).connection_pool, host="127.0.0.1", port=other.port)
    connection.connect()
    assert connection._sock.getpeername() == ("127.0.0.1", other.port)
    connection.disconnect()


def test_the_password_of_a_url_is_found_as_it_is_sent():
    assert parse_url("redis://user:p%40ss@localhost/0")["password"] == "p@ss"
