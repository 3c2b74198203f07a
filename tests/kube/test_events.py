import asyncio

import pytest

from kube import events as recorder_module
from kube.api.client import Client
from kube.credentials import kubeconfig_credentials
from kube.events import Recorder
from kube.types import SERVICES, Object, ObjectMeta
from lab.waiting import background
from tests.support.clients import events
from tests.support.waits import eventually


@pytest.fixture
async def recorder(control_plane, monkeypatch):
    monkeypatch.setattr(recorder_module, "_PAUSE", 0)
    async with Client(kubeconfig_credentials(control_plane.kubeconfig)) as client:
        recorder = Recorder(client)
        async with background(recorder.run()):
            await asyncio.sleep(0)
            yield recorder


@pytest.fixture
async def service(control_plane, namespace):
    await namespace.service("db")
    return await control_plane.client.get(SERVICES, namespace.name, "db")


async def counts(namespace):
    return {event["message"]: event["count"] for event in await events(namespace)}


async def test_an_object_gets_each_warning_once_and_only_a_burst(recorder, service, namespace):
    for number in range(500):
        recorder.warn(service, "Noisy", f"message {number // 2}")
    other = Object(ObjectMeta("other", namespace.name, "another-uid"))
    recorder.warn(other, "Quiet", "last")
    expected = {f"message {number}": 1 for number in range(10)} | {"last": 1}
    await eventually(lambda: counts(namespace), expected)


async def test_a_later_repeat_is_counted_on_its_event(recorder, service, namespace, monkeypatch):
    monkeypatch.setattr(recorder_module, "_WINDOW", 0)
    for count in (1, 2):
        recorder.warn(service, "Again", "again")
        await eventually(lambda: counts(namespace), {"again": count})
    (event,) = await events(namespace)

    await namespace.api.delete(event)  # as the apiserver does after an hour
    recorder.warn(service, "Again", "again")
    await eventually(lambda: counts(namespace), {"again": 3})


async def test_one_peers_flood_neither_delays_nor_displaces_another_peers_event(
    recorder, service, namespace
):
    for number in range(1500):
        flooded = Object(ObjectMeta("other", namespace.name, f"uid-{number}"))
        recorder.warn(flooded, "Noisy", "noise", peer="west")
    recorder.warn(service, "Quiet", "east's", peer="east")

    async def first_reasons():
        found = sorted(await events(namespace), key=lambda e: int(e["metadata"]["resourceVersion"]))
        return [each["reason"] for each in found[:2]]

    await eventually(first_reasons, ["Noisy", "Quiet"])


async def test_a_refused_event_does_not_stop_the_next(recorder, service, namespace):
    recorder.warn(Object(ObjectMeta("db", "no-such-namespace", "uid")), "Lost", "lost")
    recorder.warn(service, "Long", "x" * 5000)
    await eventually(lambda: counts(namespace), {"x" * 1024: 1})
