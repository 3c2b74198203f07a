"""Races between an informer's watch and its own requests."""

import asyncio

from kube.informer import Informer
from kube.types import SERVICES
from lab.waiting import background
from tests.support.waits import eventually


class HeldAnswers:
    """The real client, but the answer to each read waits for its gate in `gates`."""

    def __init__(self, client):
        self.list_all, self.watch, self._get = client.list_all, client.watch, client.get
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
