"""The models of Cilium give the results measured with real agents, in the order of the writes."""

import pytest

from lab.clients import objects
from lab.clients.slices import MANAGER
from tests.support.cilium_models import (
    GLOBAL_KEYS,
    PROXY_NAME,
    SHARED_KEYS,
    CiliumWatcher,
    balanced,
    exported,
)
from tests.support.exporting import endpoint_slice
from tests.support.waits import eventually

LOCAL, REMOTE = "10.9.0.1", "10.1.0.1"
RESERVE = {"ready": False, "serving": True, "terminating": True}
GLOBAL = {GLOBAL_KEYS[0]: "true"}


def cart(annotations=(), labels=()):
    return {"metadata": {"name": "cart", "annotations": dict(annotations), "labels": dict(labels)}}


def slice_of(address, conditions=(), manager="tests", service="cart"):
    made = endpoint_slice("shop", service, address, [address], manager)
    made["endpoints"][0]["conditions"] = dict(conditions)
    return made


@pytest.mark.parametrize("key", GLOBAL_KEYS)
def test_a_global_service_exports_what_serves_in_all_slices_but_the_mesh_managers(key):
    slices = [
        slice_of(LOCAL),
        slice_of("10.9.0.2", RESERVE),
        slice_of("10.9.0.3", {"ready": False}),
        slice_of("10.9.0.4", service="other"),
        slice_of(REMOTE, manager=MANAGER),
    ]
    assert exported(cart({key: "true"}), slices) == {LOCAL, "10.9.0.2"}


@pytest.mark.parametrize(
    "service",
    [cart(), cart(GLOBAL | {SHARED_KEYS[1]: "false"}), cart(GLOBAL, {PROXY_NAME: "other"})],
    ids=["not-global", "not-shared", "another-proxy"],
)
def test_other_services_export_nothing(service):
    assert exported(service, [slice_of(LOCAL)]) == set()


def test_only_a_regressed_agent_reads_the_mesh_managers_slices():
    slices = [slice_of(REMOTE, manager=MANAGER)]
    assert balanced(cart(), slices) == set()
    assert balanced(cart(), slices, regressed=True) == {REMOTE}


def test_a_reserve_takes_traffic_only_as_the_last_resort_or_through_a_global_service():
    slices = [slice_of(REMOTE, RESERVE), slice_of(LOCAL)]
    assert balanced(cart(), slices, [REMOTE]) == {LOCAL}
    assert balanced(cart(), slices[:1]) == {REMOTE}
    assert balanced(cart(GLOBAL), slices, [REMOTE]) == {LOCAL, REMOTE}


@pytest.mark.servers
async def test_the_watcher_orders_the_writes_although_one_watch_lags(namespace, monkeypatch):
    api, held = namespace.api, []
    service = objects.global_service(namespace.name, "cart")
    remote = endpoint_slice(namespace.name, "cart", "remote", [REMOTE])
    async with CiliumWatcher(api, namespace.name) as watcher:
        await watcher.catch_up()
        watcher.moments.clear()
        receive = watcher._receive

        def hold_services_back(stream, revision, state):
            if stream.path.endswith("/services"):
                stream.received = state
                held.append((stream, revision, state))
            else:
                receive(stream, revision, state)

        monkeypatch.setattr(watcher, "_receive", hold_services_back)
        await api.create(service)
        await api.delete(service)
        await api.create(remote)
        await api.create(service)
        await api.delete(remote)
        await eventually(lambda: len(held), 3)
        monkeypatch.undo()
        for event in held:
            receive(*event)
        await watcher.catch_up()
    leaks = [bool(moment.exported("cart")) for moment in watcher.moments]
    assert leaks == [False, False, False, True, False]
