"""A Mesh that follows the peers' exports, on real etcds."""

import json
import time
from contextlib import asynccontextmanager

from aetcd import rpc

from clustermesh.peers.config_dir import ConfigDir
from clustermesh.read.mesh import Mesh
from clustermesh.read.store.state import State
from clustermesh.read.store.view import Cause
from lab.clients.etcd_admin import prefix_end
from lab.waiting import background
from tests.support.paths import FIXTURES
from tests.support.waits import eventually, stays

CART, DB = ("shop", "cart"), ("shop", "db")
EXPORTS = "serviceexports"


@asynccontextmanager
async def following(scene, *, exports=True, cache_ttl=0):
    directory = ConfigDir(scene.config.path, "local")
    mesh = Mesh(
        directory, lambda _: True, cache_ttl=cache_ttl, heartbeat_timeout=120, exports=exports
    )
    async with background(mesh.run(lambda _, part: part())):
        await eventually(lambda: {view.state for view in mesh.views.values()}, {State.READY})
        yield mesh


def cause(view):
    return view.problem and view.problem.cause


def port(view, name=CART):
    export = view.table.export(name)
    return export and export.ports[0].number


async def test_exports_come_change_and_go_and_a_bad_one_is_rejected_alone(scene):
    east = await scene.peer("east", exports=True)
    await east.export(*CART)
    async with following(scene) as mesh:
        view, heard = mesh.export_views["east"], []
        await eventually(lambda: (view.state, port(view)), (State.READY, 80))
        mesh.export_listeners.service.append(lambda *news: heard.append(news))
        await east.export(*CART, {"http": 81})
        await eventually(lambda: heard, [("east", CART, True)])

        await east.export(*CART, {"http": 82}, type="NodePort")
        await east.export("shop", "new", labels={"a b": ""})
        await east.export(*DB)
        await eventually(lambda: port(view, DB), 80)
        assert (port(view), mesh.rejected("east")) == (81, 2)
        assert (
            view.table.may_be_incomplete(CART),
            view.table.may_be_incomplete(("shop", "new")),
        ) == (False, True)

        await east.unexport(*CART)
        await eventually(lambda: port(view), None)
        asked_at = time.monotonic()
        mesh.prove_again()
        await eventually(lambda: view.proved_at > asked_at)
        assert not mesh.views["east"].table.records

        scene.config.remove("east")
        await eventually(lambda: mesh.export_views, {})


async def test_ciliums_exports_are_read_through_kvstoremesh(scene):
    east = await scene.peer("east", cached=True, publish=False)
    keyspace = json.loads((FIXTURES / "mcs-keyspace.json").read_text())["west"]
    await east.etcd.admin.put_many(keyspace)
    async with following(scene) as mesh:
        view = mesh.export_views["east"]
        await eventually(lambda: view.state, State.READY)
        assert {name for _, name in view.table.services} == {"cart", "clash", "db", "solo"}
        assert view.table.export(DB).type == "Headless"


async def test_without_their_marker_exports_may_come_but_not_go_and_services_go_on(scene):
    east = await scene.peer("east", exports=True)
    await east.export(*CART)
    async with following(scene) as mesh:
        view, services = mesh.export_views["east"], mesh.views["east"]
        await eventually(lambda: port(view), 80)
        await east.etcd.admin.delete(east.marker_key(EXPORTS))
        await east.unexport(*CART)
        await east.export(*DB)
        await east.put(*DB, ["10.1.0.1"])
        await eventually(lambda: port(view, DB) and services.table.service(DB))
        assert (cause(view), port(view), services.state) == (Cause.NO_MARKER, 80, State.READY)

        await east.write_marker(EXPORTS)
        await eventually(lambda: (view.state, port(view)), (State.READY, None))


async def test_exports_outlast_a_cut_a_compaction_and_their_leases_until_the_ttl_ends(scene):
    east = await scene.peer("east", exports=True, relay=True)
    await east.export(*CART)
    await east.export(*DB)
    async with following(scene, cache_ttl=1) as mesh:
        view = mesh.export_views["east"]
        await eventually(lambda: port(view), 80)
        await east.relay.cut()
        await east.unexport(*DB)
        await east.etcd.compact()
        await eventually(lambda: (cause(view), port(view, DB)), (Cause.UNREACHABLE, 80))
        await east.relay.heal()
        await eventually(lambda: (view.state, port(view, DB)), (State.READY, None))

        await east.expire()
        await eventually(lambda: view.state, State.EXPIRED)
        assert port(view) == 80


async def test_exports_count_only_while_the_cluster_config_has_the_capability(scene):
    east = await scene.peer("east")
    await east.export(*CART)
    async with following(scene) as mesh:
        view = mesh.export_views["east"]
        await eventually(lambda: view.state, State.READY)
        assert (port(view), view.table.may_be_incomplete(CART)) == (None, False)
        await east.enable_exports()
        await eventually(lambda: port(view), 80)
        del east.capabilities["serviceExportsEnabled"]
        await east.publish()
        await eventually(lambda: (view.state, port(view)), (State.READY, None))


async def test_a_role_that_denies_the_exports_does_not_fail_the_services(scene):
    east = await scene.peer("east", exports=True)
    admin = east.etcd.admin
    auth = rpc.AuthStub(admin.channel)

    def span(prefix):
        return {"key": prefix.encode(), "range_end": prefix_end(prefix)}

    async def grant(prefix):
        permission = rpc.Permission(permType=rpc.Permission.READ, **span(prefix))
        request = rpc.AuthRoleGrantPermissionRequest(name="remote", perm=permission)
        await admin.call(auth.RoleGrantPermission, request)

    request = rpc.AuthRoleRevokePermissionRequest(role="remote", **span("cilium/state/"))
    await admin.call(auth.RoleRevokePermission, request)
    await grant("cilium/state/services/")
    await east.export(*CART)
    async with following(scene, exports=False) as mesh:
        assert mesh.export_views == {}
    async with following(scene) as mesh:
        view, services = mesh.export_views["east"], mesh.views["east"]
        await eventually(lambda: cause(view), Cause.DENIED)
        assert "cilium/state/serviceexports/v1/east/: let its role" in view.problem.message
        await east.put(*DB, ["10.1.0.1"])
        await eventually(lambda: services.table.service(DB))
        await stays(
            lambda: (services.state, services.failures, view.proved_at), (State.READY, 0, None)
        )

        await grant("cilium/state/serviceexports/")
        await eventually(lambda: port(view), 80)
