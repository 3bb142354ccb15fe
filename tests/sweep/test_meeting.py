"""Hosts' exchanges through JAX's real coordination service on loopback, with a thread for each."""

import concurrent.futures
import time
import uuid

import numpy as np
import pytest
from commands import loopback_address
from jax._src.lib import _jax

from ood_jax.sweep import meeting
from ood_jax.sweep.meeting import Meeting


@pytest.fixture
def client():
    address = loopback_address()
    service = _jax.get_distributed_runtime_service(address, 1)
    client = _jax.get_distributed_runtime_client(address, 0)
    client.connect()
    yield client
    client.shutdown()
    service.shutdown()


def met(client, count):
    name = uuid.uuid4().hex
    return [Meeting(client, index, count, name) for index in range(count)]


def on_each(function, *columns):
    """What each call returns, or the message of its error."""
    with concurrent.futures.ThreadPoolExecutor(len(columns[0])) as pool:
        calls = [pool.submit(function, *row) for row in zip(*columns, strict=True)]
        return [str(e) if (e := call.exception()) else call.result() for call in calls]


def test_every_host_gets_every_message_in_order_and_the_store_does_not_grow(client):
    hosts, rng = met(client, 12), np.random.default_rng(0)
    rounds = [[rng.bytes(n) for n in range(12)] for _ in range(4)]
    rounds[1][10] = rng.bytes(5_000_000)

    def talk(host, index):
        return [host.exchange(messages[index]) == messages for messages in rounds]

    assert on_each(talk, hosts, range(12)) == [[True] * 4] * 12
    assert len(client.key_value_dir_get_bytes("ood_jax")) == 2 * 12


def test_a_host_that_is_done_an_hour_early_waits(client, monkeypatch, caplog):
    (early, late), hours = met(client, 2), []

    def sleep(_):
        """An hour passes at each look, and the other host comes after the third."""
        hours.append(3600)
        if len(hours) == 3:
            assert late.exchange(b"late") == [b"early", b"late"]

    clock = type("Clock", (), {"sleep": sleep, "monotonic": lambda: time.monotonic() + sum(hours)})
    monkeypatch.setattr(meeting, "time", clock)
    assert early.exchange(b"early") == [b"early", b"late"]
    assert caplog.messages == ["Waiting for these hosts: 1."]


@pytest.mark.parametrize("way", ["leave", "end"])
def test_the_others_name_the_host_that_stopped(way, client):
    hosts = met(client, 3)
    assert not hosts[1].is_abandoned()
    getattr(hosts.pop(), way)("failed: No disk.")
    assert hosts[0].is_abandoned()
    for message in on_each(lambda host: host.exchange(b"records"), hosts):
        assert message.startswith("Host 2 failed: No disk. Finished runs")
    if way == "leave":  # The next sweep starts afresh.
        assert on_each(lambda host: host.exchange(b"x"), met(client, 3)) == [[b"x"] * 3] * 3
