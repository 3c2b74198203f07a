"""Runs a release and then today's code in one mesh, and records what a user sees of each."""

import asyncio
import itertools
import json
from dataclasses import dataclass

from lab.host.process import Process
from tests.compatibility.mesh import NAMESPACE, Mesh
from tests.compatibility.release import TODAY
from tests.support.clients import run

# Commands that ask the daemon: their exit status, and some text of their table.
QUERIES = {
    "status": (0, "2 of 2 ready"),
    f"services -n {NAMESPACE}": (0, "outside"),
    f"services {NAMESPACE}/db": (0, "10.2.0.1"),
    "services --rejected": (0, "broken"),
    f"explain {NAMESPACE}/cache": (0, "north"),
    f"explain {NAMESPACE}/db": (1, "AddressClash"),
    "diff": (0, "Equal"),
}


@dataclass
class Observed:
    """One version's daemon, as seen from outside. A client is an (installation, format)."""

    answers: dict  # by query and client
    watched: dict  # by client: the exit status and output of `watch`
    metrics: str
    doctor: tuple


@dataclass
class Upgrade:
    mesh: Mesh
    old: Observed
    new: Observed
    stored_before: dict
    stored_after: dict


async def upgrade(scene, plane, release):
    """Leaves today's processes running."""
    mesh = await Mesh.create(scene, plane, release)
    await mesh.start(release, "release")
    old = await observe(mesh, release, [(release, "json")])
    await mesh.stop()
    stored_before = await mesh.stored()
    await mesh.start(TODAY, "today")
    new = await observe(mesh, TODAY, [(release, "json"), (release, "table"), (TODAY, "json")])
    return Upgrade(mesh, old, new, stored_before, await mesh.stored())


async def observe(mesh, installation, clients):
    # A Service that has come and gone in every output shows that each writer is past its first
    # pass over the stored data. It also makes every kind of write, for the metrics.
    await mesh.add_brief_service()
    watched = await watch(mesh, clients)
    await mesh.remove_brief_service()

    answers = {}
    for query in QUERIES:
        asked = (run(*command(mesh, client, query)) for client in clients)
        answers[query] = dict(zip(clients, await asyncio.gather(*asked), strict=True))
    _, metrics = await mesh.daemon.get("/metrics")
    # Every version warns that this namespace has no cilium-config, which shows a warning's keys.
    flags = "--cilium-namespace=kube-system", "--timeout=1m", "-o", "json"
    doctor = await run(*installation.program, "doctor", *flags, env=mesh.environment)
    return Observed(answers, watched, metrics, doctor)


def command(mesh, client, query):
    installation, form = client
    address = f"--debug-address={mesh.daemon.debug_address}"
    return [*installation.program, *query.split(), address, "-o", form]


async def watch(mesh, clients):
    """Changes a Service until each client has printed two changes and their writes."""
    watchers = {}
    for client in clients:
        log = mesh.daemon.log.with_name(f"watch-{len(watchers)}.log")
        argv = command(mesh, client, f"watch {NAMESPACE}/brief --cluster=north")
        watchers[client] = await mesh.scene.enter_async_context(Process("watch", argv, log))
    numbers = itertools.count(2)
    for watcher in watchers.values():

        async def has_printed(watcher=watcher):
            await mesh.move_brief_service(next(numbers) % 200 + 1)
            return sum("10.2.2." in line for line in watcher.output().splitlines()) >= 4

        await watcher.until(has_printed, "it printed the changes")
    return {client: (await each.stop(), each.output()) for client, each in watchers.items()}


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
