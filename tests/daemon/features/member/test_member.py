"""`export --mesh` on a real apiserver and its own etcd."""

import asyncio
import json

import pytest
from aetcd import rpc

from clustermesh.etcd import EtcdError, Span, connect
from clustermesh.formats.member import decode_member, member_key
from clustermesh.peers.config_file import read_config
from clustermesh.publish.writer import read_key
from daemon.features.member.compaction import Compactor
from daemon.local.exports import EXPORTER_LEASE
from daemon.local.own_pods import PROBES_LABEL
from lab.clients import objects
from lab.servers.member import OwnEtcd
from lab.waiting import background
from tests.ship.commands import Commands
from tests.support.clients import command
from tests.support.exporting import TAKES_PART, endpoint_slice
from tests.support.mesh.joined import SECRET, Member
from tests.support.waits import eventually

CONNECTIONS = "clustermesh_sync_listener_connections"


def config_of(etcd):
    return read_config(etcd.config, allow_socket=True)


async def answering(etcd):
    """Waits until the etcd answers, and returns its cluster ID."""

    async def probe():
        try:
            async with connect(config_of(etcd)) as connection:
                return connection.etcd_id
        except EtcdError:
            return 0

    return await eventually(probe)


async def record_of(exporter):
    async with connect(config_of(exporter.etcd)) as connection:
        return decode_member((await read_key(connection, member_key("east"))).value)


async def why_unready(exporter, cause):
    async def probe():
        status, text = await exporter.get("/readyz")
        assert (status, cause in text) == (503, True), text
        return True

    await eventually(probe)


async def chart_account(member, port=None, **mesh):
    """A kubeconfig with just the rights that the chart gives the exporter."""
    commands, namespace = await Commands.create(member.scene.directory), member.namespace.name
    values = {"exporter": {"clusterID": 1}, "mesh": {"enabled": True, **mesh}}
    rendered = commands.render(mode="exporter", mcs={"enabled": True}, **values)
    for (kind, name), each in rendered.items():
        if "Role" in kind and name == "clustermesh-sync-exporter":
            each = json.loads(json.dumps(each).replace('"default"', f'"{namespace}"'))
            member.scene.push_async_callback(member.api.delete, await member.api.apply(each))
    token = await member.plane.token(namespace, "clustermesh-sync-exporter")
    return member.plane.kubeconfig_for(token, port=port, namespace=namespace)


async def test_a_peer_reads_through_the_listener_only_while_the_exporter_is_current(
    scene, plane_with_crds
):
    plane, api = plane_with_crds, plane_with_crds.api
    shop, relay = await scene.namespace(plane), await scene.relay(plane.port)
    await api.patch(shop.object, {"metadata": {"annotations": {TAKES_PART: "true"}}})
    await api.apply(endpoint_slice(shop.name, "db", "db-a", ["10.1.0.1"]))
    await shop.service("db")
    east = await Member.create(scene, plane, "east", 1)
    exporter = await east.exporter(kubeconfig=await chart_account(east, relay.port))
    west = await Member.start(scene, plane, "west", 2)
    await east.add_peer(west)
    await west.add_peer(east)
    await west.daemon()
    await shop.wait_for("db", ["10.1.0.1"], "east")
    watcher = await scene.watcher(shop)
    assert await exporter.metric(CONNECTIONS, target_cluster="west") == 1
    pods = endpoint_slice(east.namespace.name, "probes", "probes", ["10.1.9.1", "10.1.9.2"])
    pods["metadata"]["labels"][PROBES_LABEL] = "true"
    await api.apply(pods)

    async def probe_addresses():
        return (await record_of(exporter)).probes

    await eventually(probe_addresses, ("10.1.9.1", "10.1.9.2"))
    record = await record_of(exporter)
    assert list(record.endpoints) == east.endpoints
    assert record.peers.keys() == {"west"}
    assert record.peers["west"].trusts == ((await west.identity())["signing"],)

    await relay.cut()
    await why_unready(exporter, "does not have this cluster's current records")
    assert await exporter.metric(CONNECTIONS, target_cluster="west") == 0
    await api.apply(endpoint_slice(shop.name, "db", "db-a", ["10.1.0.1", "10.1.0.2"]))
    await relay.heal()
    await shop.wait_for("db", ["10.1.0.1", "10.1.0.2"], "east")

    before = await answering(exporter.etcd)
    await exporter.etcd.lose_data()
    await api.apply(endpoint_slice(shop.name, "db", "db-a", ["10.1.0.1", "10.1.0.3"]))
    await shop.wait_for("db", ["10.1.0.1", "10.1.0.3"], "east")
    assert await answering(exporter.etcd) != before
    assert watcher.never_lost("db", "10.1.0.1")
    assert not exporter.logs(level="error")


async def test_it_is_ready_only_with_a_ca_and_publishes_its_services_address(
    scene, plane_with_crds
):
    east = await Member.create(scene, plane_with_crds, "east", 1)
    api, namespace, east.endpoints = east.api, east.namespace.name, []
    metadata = {"namespace": namespace, "name": SECRET}
    await api.delete(secret := {"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
    service = objects.global_service(namespace, "clustermesh-sync-mesh")
    service["spec"] = {"type": "LoadBalancer", "ports": [{"port": 2379}]}
    port = (await api.create(service))["spec"]["ports"][0]["nodePort"]
    kubeconfig = await chart_account(east, service={"type": "NodePort"})
    exporter = await east.exporter(kubeconfig=kubeconfig, ready=False)
    await why_unready(exporter, f"no certificate: the Secret {namespace}/{SECRET} does not exist")
    await api.create(secret)
    await exporter.wait_until_ready()

    async def doctor():
        flags = "--cluster-name=east", "--cluster-id=1", f"--etcd-config={exporter.etcd.config}"
        return await command("doctor", "--mesh", f"--kubeconfig={kubeconfig}", *flags)

    async def published():
        return (await east.identity()).get("endpoints"), (await record_of(exporter)).endpoints

    pending = await doctor()
    assert (pending.status, "has no load balancer" in pending.out) == (1, True), pending.out
    ingress = {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}
    await api.patch(service, {"status": ingress}, "/status")
    await eventually(published, ("192.0.2.7:2379", ("192.0.2.7:2379",)))
    healthy = await doctor()
    assert "0 warnings, 0 failed" in healthy.out

    status = {
        "addresses": [{"type": "InternalIP", "address": "192.0.2.8"}],
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": namespace}, "status": status}
    scene.push_async_callback(api.delete, await api.create(node))
    await api.patch(service, {"spec": {"type": "NodePort"}})
    await eventually(published, (f"192.0.2.8:{port}", (f"192.0.2.8:{port}",)))


async def test_both_replicas_serve_but_one_keeps_the_lease_until_it_dies(scene, plane_with_crds):
    flags = "--clustermesh-enable-mcs-api", "--write-export-status"
    east = await Member.start(scene, plane_with_crds, "east", 1, *flags)
    path = f"/apis/coordination.k8s.io/v1/namespaces/{east.namespace.name}/leases/{EXPORTER_LEASE}"
    renewals = {}

    async def holders():
        spec = (await east.api.request("GET", path))["spec"]
        renewals[spec["renewTime"]] = spec["holderIdentity"]
        return len(set(renewals.values()))

    async def renewed_thrice():
        return await holders() and len(renewals) > 3

    await eventually(holders, 1)
    second = await east.exporter(*flags)
    await eventually(renewed_thrice)
    assert await holders() == 1
    assert await answering(second.etcd) != await answering(east.exporters[0].etcd)
    await east.exporters[0].kill()
    await eventually(holders, 2)


async def test_history_is_discarded_and_a_full_etcd_takes_writes_again(scene):
    etcd = await scene.enter_async_context(OwnEtcd(scene.directory / "etcd.log", quota_mib=4))
    await answering(etcd)
    async with connect(config_of(etcd)) as connection:

        async def put(value):
            await connection.call(connection.kv.Put, rpc.PutRequest(key=b"key", value=value))

        async def fill():
            for _ in range(1000):
                await put(bytes(200_000))
                await asyncio.sleep(0.01)

        async def refusal(call):
            try:
                await call
            except EtcdError as error:
                return str(error)
            return ""

        async def is_compacted(revision):
            return "compacted" in await refusal(anext(connection.pages(Span.key("key"), revision)))

        assert "space exceeded" in await refusal(fill())
        async with background((compactor := Compactor(config_of(etcd), 0.1)).run()):
            await eventually(lambda: refusal(put(b"old")), "")
            old = connection.revision
            await put(b"new")
            await eventually(lambda: is_compacted(old))
            assert compactor.database_bytes < 1 << 20
        assert (await read_key(connection, "key")).value == b"new"


@pytest.mark.servers
async def test_an_etcd_that_others_can_write_is_refused(tmp_path):
    (config := tmp_path / "etcd.yaml").write_text("endpoints: [http://127.0.0.1:1]")
    flags = "--cluster-name=east", "--cluster-id=1", f"--etcd-config={config}"
    ran = await command("export", "--mesh", *flags)
    assert ran.status == 2
    assert "--mesh needs an etcd of this exporter's own" in ran.err
