import json
import os

import grpc
import pytest

from lab.clients.etcd_admin import EtcdAdmin, EtcdError
from lab.errors import LabError
from lab.servers.etcd import VERSION_VARIABLE


async def may(etcd, role, action, *arguments):
    client = EtcdAdmin(f"127.0.0.1:{etcd.port}", etcd.identity(role))
    try:
        await getattr(client, action)(*arguments)
    except EtcdError as error:
        if error.code != grpc.StatusCode.PERMISSION_DENIED:
            raise
        return False
    finally:
        await client.close()
    return True


async def test_roles_read_what_ciliums_do_and_write_nothing(start_mesh_etcd):
    etcd = await start_mesh_etcd("east")
    table = [
        (("get", "cilium/.heartbeat"), {"remote", "local"}),
        (("get", "cilium/cluster-config/east"), {"remote", "local"}),
        (("get_prefix", "cilium/cluster-config/east"), {"local"}),
        (("get", "cilium/cluster-config/west"), {"local"}),
        (("get_prefix", "cilium/synced/east/"), {"remote", "local"}),
        (("get_prefix", "cilium/synced/east"), {"local"}),
        (("get_prefix", "cilium/state/services/v1/east/"), {"remote"}),
        (("get_prefix", "cilium/cache/services/v1/west/"), {"local"}),
        (("get_prefix", "cilium/"), set()),
        (("put", "cilium/.heartbeat", "now"), set()),
    ]
    for call, roles in table:
        allowed = {role for role in ("remote", "local", "admin") if await may(etcd, role, *call)}
        assert allowed == roles | {"admin"}, call


async def test_a_restart_keeps_the_data_and_a_replacement_has_a_new_id(start_peer):
    east = await start_peer("east")
    etcd, key = east.etcd, east.key("shop", "db")
    await east.put("shop", "db", ["10.1.0.1"])
    first_id = (await etcd.admin.status()).header.cluster_id

    await etcd.restart()
    await etcd.rotate_ca()
    assert (await etcd.admin.status()).header.cluster_id == first_id
    assert list(json.loads(await etcd.admin.get(key))["backends"]) == ["10.1.0.1"]

    await etcd.replace()
    assert (await etcd.admin.status()).header.cluster_id != first_id
    assert await etcd.admin.get_prefix("cilium/") == {}
    assert not await may(etcd, "remote", "get_prefix", "cilium/")

    await east.publish()
    entries = sorted(await etcd.admin.entries("cilium/"), key=lambda entry: entry.mod_revision)
    order = [east.config_key, "cilium/.heartbeat", key, east.marker_key()]
    assert [entry.key.decode() for entry in entries] == order

    await east.expire()
    assert list(await etcd.admin.get_prefix("cilium/")) == ["cilium/.heartbeat"]


async def test_many_and_large_values_are_split_into_transactions(start_mesh_etcd):
    etcd = await start_mesh_etcd()
    values = {f"k/{n}": b"x" * (900_000 if n < 6 else 1) for n in range(400)}
    await etcd.admin.put_many(values)
    await etcd.compact()
    assert await etcd.admin.get_prefix("k/") == values


async def test_three_members_outlive_their_leader(start_mesh_etcd):
    etcd = await start_mesh_etcd(size=3)
    first = await etcd.leader()
    await etcd.members[first].kill()
    second = await etcd.leader()
    await etcd.admin_of(second).put("key", "value")
    await etcd.start()
    assert second != first
    assert await etcd.admin_of(first).get("key") == b"value"


async def test_a_server_that_cannot_start_shows_its_log(start_mesh_etcd):
    with pytest.raises(LabError, match=r"(?s)etcd ended with status 2.*The end of .*etcd-0.log"):
        await start_mesh_etcd(flags=["--no-such-flag"])


async def test_it_is_of_the_version_that_the_variable_names(start_mesh_etcd):
    etcd = await start_mesh_etcd()
    wanted = os.environ.get(VERSION_VARIABLE, "3.4")
    assert (await etcd.admin.status()).version.startswith(f"{wanted}.")
