"""What happens while a listed peer waits for its turn to be announced, on a real etcd."""

import asyncio
import time
from itertools import count

from clustermesh.etcd import inbox
from clustermesh.peers.config_dir import ConfigDir
from clustermesh.read import list_watch
from clustermesh.read.mesh import Mesh
from clustermesh.read.store.view import Cause
from lab.waiting import background
from tests.support.waits import eventually, stays


def mesh_of(scene):
    directory = ConfigDir(scene.config.path, "local")
    return Mesh(directory, lambda _: True, cache_ttl=0, heartbeat_timeout=120)


async def test_a_listing_counts_though_changes_overflow_during_each_one(scene, monkeypatch):
    east, mesh, numbers = await scene.peer("east"), mesh_of(scene), count()
    await east.put("shop", "cart", ["10.1.0.1"])

    async def overflow(_):
        await east.put("shop", f"noise-{next(numbers)}", ["10.1.0.2"])
        await eventually(lambda: mesh._readers["east"][0].list_watch._inbox._error is not None)

    monkeypatch.setattr(inbox, "MAX_JOINED_EVENTS", 0)
    monkeypatch.setattr(list_watch, "wait_to_announce", overflow)
    async with background(mesh.run(lambda _, part: part())):
        await eventually(lambda: "east" in mesh.views)
        await eventually(lambda: ("shop", "cart") in mesh.views["east"].table.services)


async def test_a_listing_does_not_hide_that_the_link_has_broken_since(scene, monkeypatch):
    east, mesh, broken = await scene.peer("east", relay=True), mesh_of(scene), asyncio.Event()

    async def break_link(_):
        await east.relay.cut()
        await eventually(lambda: mesh.views["east"].problem.cause, Cause.UNREACHABLE)
        broken.set()

    monkeypatch.setattr(list_watch, "wait_to_announce", break_link)
    async with background(mesh.run(lambda _, part: part())):
        await broken.wait()
        await stays(lambda: mesh.views["east"].proved_at is None, True)


async def test_one_peers_change_is_announced_before_anothers_flood_is(scene):
    east, west, mesh = await scene.peer("east"), await scene.peer("west"), mesh_of(scene)
    await east.put_many([east.record("shop", f"noise-{n}") for n in range(3000)])
    heard, flooding = [], asyncio.Event()

    def slow_listener(cluster, _name, _live):
        heard.append(cluster)
        flooding.set()
        if "west" not in heard:  # Half of the flood outlasts a stall of west's etcd.
            time.sleep(0.005)

    async with background(mesh.run(lambda _, part: part())):
        await eventually(lambda: [view.problem for view in mesh.views.values()], [None, None])
        mesh.listeners.service.append(slow_listener)
        await east.etcd.admin.delete(east.key("shop", "noise-"), prefix=True)
        await flooding.wait()
        await west.put("shop", "cart", ["10.1.0.1"])
        await eventually(lambda: len(heard), 3001)
    assert heard.index("west") < 1500
