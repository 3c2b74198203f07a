"""An informer's races with its own requests, and listeners that fail."""

import asyncio
import sys
from itertools import chain, repeat

from kube.api.client import Client
from kube.cache.informer import Informer
from kube.cache.store import name_of
from kube.credentials import kubeconfig_credentials
from kube.types import SERVICES
from lab.servers import daemons
from lab.waiting import background
from tests.support.waits import eventually


class HeldAnswers:
    """The real client, but the answer to each read waits for its gate in `gates`."""

    def __init__(self, client):
        self.pages, self.watch, self._get = client.pages, client.watch, client.get
        self.gates = []

    async def get(self, *what):
        answer = await self._get(*what)
        self.gates.append(gate := asyncio.Event())
        await gate.wait()
        return answer


async def test_a_late_answer_does_not_bring_back_a_deleted_object(control_plane, namespace):
    client = HeldAnswers(control_plane.client)
    services = Informer(client, SERVICES)
    async with background(services.run()), asyncio.TaskGroup() as group:
        await services.synced.wait()
        service = await namespace.service("db")
        reads = []
        for _ in range(2):
            reads.append(group.create_task(services.refresh(namespace.name, "db")))
            await eventually(lambda: len(client.gates), len(reads))
        await namespace.api.delete(service)
        await namespace.service("later")
        await eventually(lambda: services.get(namespace.name, "later"))
        for gate, read in zip(client.gates, reads, strict=True):
            gate.set()
            await read
    assert services.get(namespace.name, "db") is None


async def test_a_listener_that_raises_keeps_no_update_from_the_others(control_plane, namespace):
    services, heard = Informer(control_plane.client, SERVICES), []
    services.handlers.append(lambda *_: 1 / 0)
    services.handlers.append(lambda _, new, __: new and heard.append(name_of(new)))
    await namespace.service("db")
    async with background(services.run()):
        await eventually(lambda: (namespace.name, "db") in heard, timeout=20)
        await namespace.service("later")
        await eventually(lambda: (namespace.name, "later") in heard)


class StartingApiserver:
    """The real apiserver, but the first listing is denied, as before it has read its roles."""

    def __init__(self, allowed, denied):
        self.serves, self.watch = allowed.serves, allowed.watch
        self._listers = chain([denied], repeat(allowed))

    def pages(self, *what, **how):
        return next(self._listers).pages(*what, **how)


async def test_a_starting_apiservers_denial_turns_no_optional_kind_off(control_plane):
    kubeconfig = control_plane.kubeconfig_for(await control_plane.token("default", "no-rights"))
    turned_off = []
    async with Client(kubeconfig_credentials(kubeconfig, None)) as denied:
        client = StartingApiserver(control_plane.client, denied)
        services = Informer(client, SERVICES)
        services.unavailable_listeners.append(turned_off.append)
        async with background(services.run()):
            await services.synced.wait()
    assert (services.served, services.denied, turned_off) == (True, False, [])


async def test_a_resync_repairs_what_a_failing_listener_missed(
    namespace, start_peer, start_daemon, monkeypatch
):
    east = await start_peer()
    await east.put(namespace.name, "late", ["10.1.0.1"])
    await east.put(namespace.name, "db", ["10.1.0.2"])
    await namespace.service("db")
    monkeypatch.setattr(
        daemons, "PROGRAM", (sys.executable, "-m", "tests.faults.harness.buggy_listener")
    )
    daemon = await start_daemon("--resync-period=2s")
    await namespace.wait_for("db", ["10.1.0.2"])
    await namespace.service("late")
    await namespace.wait_for("late", ["10.1.0.1"])
    assert daemon.logs("a listener hit a bug", level="error")
