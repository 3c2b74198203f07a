"""Each cause that lies in a Service or a record, produced for real. Fixes are run as printed."""

import pytest

from clustermesh.formats.records import DropReason
from clustermesh.read.store.view import Cause
from daemon.imports.filters.addresses import Clash
from daemon.imports.reasons.fixes import cause_fix, drop_fix
from lab.clients import objects
from tests.support.admission import refused_slices
from tests.support.debug_api import (
    cli,
    data,
    follow_fix,
    step,
    until_exit,
    until_verdict,
)
from tests.support.waits import eventually


def test_every_cause_and_drop_reason_has_a_fix():
    fixes = [cause_fix(cause, "east") for cause in Cause]
    fixes += [drop_fix(reason, "east") for reason in (*DropReason, *Clash)]
    assert len(set(filter(None, fixes))) == len(Cause) + len(DropReason) + len(Clash)


async def test_a_synced_service_shows_each_step_and_exits_0(mesh, namespace, db):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1", "10.1.0.2"])
    await namespace.service("db")
    result = await until_exit(mesh.daemon, 0, "explain", db)
    assert result.stdout.endswith(
        "from east\n"
        f"  ok    connected  to {mesh.east.etcd.endpoints[0]}\n"
        "  ok    record     2 backends, 2 ready\n"
        "  ok    families   the Service takes IPv4\n"
        "  ok    backends   none dropped\n"
        "  ok    slices     2 endpoints, 2 ready, in db.east.0\n"
        "  ok    writes     no error\n\n"
        "not published by north, south, west\n\n"
        "Synced: 2 endpoints from 1 cluster\n"
    )


@pytest.mark.parametrize(
    ("reason", "options"),
    [
        ("NoLocalService", None),
        ("ServiceNotGlobal", {"annotations": {objects.GLOBAL: None}}),
        (
            "ServiceNotGlobal",
            {"headless": False, "annotations": {objects.GLOBAL: "no", objects.SYNC_SLICES: None}},
        ),
        ("SliceSyncOff", {"headless": False, "annotations": {objects.SYNC_SLICES: None}}),
        ("SliceSyncOff", {"annotations": {objects.SYNC_SLICES: "false"}}),
        ("FamilyMismatch", {"families": ["IPv6"]}),
        (
            "FamilyMismatch",
            {"annotations": {"clustermesh.cilium.io/supported-ip-families": "IPv6"}},
        ),
    ],
)
async def test_the_printed_fix_brings_the_endpoints(
    mesh, control_plane, namespace, db, reason, options
):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"])
    if options is not None:
        await namespace.service("db", **options)
    await until_verdict(mesh.daemon, db, reason)
    result = await cli(mesh.daemon, "explain", db)
    assert result.exit_code == 1
    fix = result.stdout.rpartition("Fix: ")[2].replace("\n     ", "\n")
    await follow_fix(control_plane, fix)
    await namespace.wait_for("db", ["10.1.0.1"])
    await until_verdict(mesh.daemon, db, "Synced")


async def test_the_fix_for_a_namespace_that_opts_out_works(mesh, control_plane, namespace, db):
    opt_out = {"metadata": {"annotations": {"clustermesh.cilium.io/global": "false"}}}
    await namespace.api.patch(namespace.object, opt_out)
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    answer = await until_verdict(mesh.daemon, db, "NamespaceNotGlobal")
    await follow_fix(control_plane, answer["verdict"]["fix"])
    await until_verdict(mesh.daemon, db, "Synced")


async def test_an_external_name_service_is_named(mesh, namespace, db):
    service = objects.global_service(namespace.name, "db")
    service["spec"] = {"type": "ExternalName", "externalName": "db.example"}
    await namespace.api.create(service)
    await until_verdict(mesh.daemon, db, "ExternalNameService")


async def test_a_mistyped_name_gets_a_suggestion(mesh, namespace):
    await namespace.service("ledger")
    await until_verdict(mesh.daemon, f"{namespace.name}/ledger", "NoRecord")
    for typed in (f"{namespace.name}/leger", "default/ledger"):
        result = await cli(mesh.daemon, "explain", typed)
        assert f"did you mean {namespace.name}/ledger?" in result.stdout


async def test_what_is_being_deleted_is_named(mesh, namespace, db):
    service = await namespace.service("db")
    await namespace.api.patch(service, {"metadata": {"finalizers": ["example.com/hold"]}})
    await namespace.api.delete(service)
    await until_verdict(mesh.daemon, db, "ServiceTerminating")
    await namespace.api.delete(namespace.object)
    await until_verdict(mesh.daemon, db, "NamespaceTerminating")


async def test_no_endpoints_is_told_from_broken_sync(mesh, namespace, db):
    await namespace.service("db")
    answers = [await until_verdict(mesh.daemon, db, "NoRecord")]
    await mesh.west.put(namespace.name, "db", ["10.2.0.1"], shared=False)
    answers.append(await until_verdict(mesh.daemon, db, "NotShared"))
    await mesh.east.put(namespace.name, "db", [])
    answers.append(await until_verdict(mesh.daemon, db, "NoBackends"))
    assert [answer["verdict"]["detail"] for answer in answers] == [
        "sync works, but no cluster publishes it",
        "sync works, but west shares none",
        "sync works, but east has no ready backend",
    ]


async def test_one_cluster_can_be_asked_about_alone(mesh, namespace, db):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    await until_verdict(mesh.daemon, db, "Synced")
    answer = await until_verdict(mesh.daemon, db, "NoRecord", "--cluster=west")
    assert answer["verdict"]["fix"].startswith("In west")
    result = await cli(mesh.daemon, "explain", db, "--cluster=wets")
    assert result.exit_code == 2
    assert "no remote cluster wets; the peers are: east, north, south, west" in result.stderr


@pytest.mark.parametrize(
    ("reason", "level", "backends", "details"),
    [
        ("InvalidAddress", "ERROR", ["10.1.0.1", "db\x1b[2J"], {}),
        ("ForbiddenAddress", "ERROR", ["10.1.0.1", "127.0.0.9"], {}),
        ("DuplicateAddress", "WARNING", ["10.1.0.1", "::ffff:10.1.0.1"], {}),
        ("InvalidHostname", "WARNING", ["10.1.0.1"], {"hostnames": {"10.1.0.1": "\x1b]0;x\x07"}}),
        ("InvalidZone", "WARNING", ["10.1.0.1"], {"zones": {"10.1.0.1": "no zone"}}),
        ("InvalidPort", "WARNING", ["10.1.0.1"], {"ports": {"http": 80, "Bad_Name": 81}}),
    ],
)
async def test_each_drop_is_named_and_escaped(
    mesh, namespace, db, reason, level, backends, details
):
    await mesh.east.put(namespace.name, "db", backends, **details)
    await namespace.service("db")
    await namespace.wait_for("db", ["10.1.0.1"])
    answer = await until_verdict(mesh.daemon, db, reason)
    assert (answer["verdict"]["level"], answer["verdict"]["cluster"]) == (f"LEVEL_{level}", "east")
    assert answer["verdict"]["detail"].isprintable()
    assert reason in (await cli(mesh.daemon, "services", db)).stdout


async def test_clashes_with_service_addresses_are_named_and_clear(mesh, namespace, db):
    holder = await namespace.service("other", headless=False)
    address = holder["spec"]["clusterIP"]
    await mesh.east.put(namespace.name, "db", [address])
    await namespace.service("db")
    answer = await until_verdict(mesh.daemon, db, "HeldByLocalService")
    assert f"{namespace.name}/other" in answer["verdict"]["detail"]
    await namespace.api.delete(holder)
    await until_verdict(mesh.daemon, db, "InServiceCIDR")


async def test_the_other_family_of_dual_stack_pods_is_only_a_note(mesh, namespace, db):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1", "fd01::1"])
    await namespace.service("db")
    families = step(await until_verdict(mesh.daemon, db, "Synced"), "families")
    assert families["detail"] == "1 IPv6 backend left out: the Service is IPv4 only"


async def test_one_hostname_in_two_clusters_is_named(mesh, namespace, db):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"], hostnames={"10.1.0.1": "db-0"})
    await mesh.west.put(namespace.name, "db", ["10.2.0.1"], hostnames={"10.2.0.1": "db-0"})
    await namespace.service("db")
    await namespace.wait_for("db", ["10.1.0.1", "10.2.0.1"])
    answer = await until_verdict(mesh.daemon, db, "HostnameClash")
    assert answer["verdict"]["detail"].endswith("db-0 (east, west)")


async def test_a_hostname_that_a_local_pod_has_too_is_named(mesh, namespace, db):
    labels = {"kubernetes.io/service-name": "db"}
    await namespace.api.create(
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"namespace": namespace.name, "name": "db-own", "labels": labels},
            "addressType": "IPv4",
            "endpoints": [{"addresses": ["10.0.0.1"], "hostname": "db-0"}],
        }
    )
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"], hostnames={"10.1.0.1": "db-0"})
    await namespace.service("db")
    answer = await until_verdict(mesh.daemon, db, "HostnameClash")
    assert answer["verdict"]["detail"].endswith("db-0 (east, local)")


async def test_one_address_in_two_clusters_is_named(mesh, namespace, db):
    for peer in (mesh.east, mesh.west):
        await peer.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    await until_verdict(mesh.daemon, db, "AddressClash")


async def test_ports_that_a_proxy_cannot_match_are_named(mesh, namespace, db):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"], ports={"web": 8080})
    await namespace.service("db", headless=False)
    answer = await until_verdict(mesh.daemon, db, "PortMismatch")
    assert answer["verdict"]["detail"].startswith("no backend has port http/TCP; they have web/TCP")


@pytest.mark.parametrize(
    "wish",
    [
        {"trafficDistribution": "PreferClose"},
        {"annotations": {"service.kubernetes.io/topology-mode": "Auto"}},
    ],
)
async def test_endpoints_without_the_wanted_hints_are_named(mesh, namespace, db, wish):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db", headless=False, **wish)
    await until_verdict(mesh.daemon, db, "HintsMissing")
    zoned = {"zones": {"10.1.0.1": "a"}, "hints": {"10.1.0.1": ["a"]}}
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"], **zoned)
    await until_verdict(mesh.daemon, db, "Synced")


async def test_a_cached_peer_is_said_to_be_of_unknown_freshness(mesh, namespace, db):
    await mesh.north.put(namespace.name, "db", ["10.3.0.1"])
    await namespace.service("db")
    answer = await until_verdict(mesh.daemon, db, "Synced", "--cluster=north")
    assert step(answer, "connected")["reason"] == "Cached"
    assert "KVStoreMesh's cache only: north" in (await cli(mesh.daemon, "diff", db)).stdout


async def test_a_refused_record_is_named_and_diff_cannot_tell(mesh, namespace, db):
    key = mesh.east.key(namespace.name, "db")
    await namespace.service("db")
    await mesh.east.put_raw(key, b"{")
    await until_verdict(mesh.daemon, db, "RecordUnreadable")
    assert (await cli(mesh.daemon, "diff", db)).exit_code == 3
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"])
    await until_exit(mesh.daemon, 0, "diff", db)
    await mesh.east.put_raw(key, b"{")
    await until_verdict(mesh.daemon, db, "RecordRejected")
    assert (await cli(mesh.daemon, "diff", db)).exit_code == 3
    [refused] = (await data(mesh.daemon, "services", db, "--rejected"))["records"]
    assert (refused["key"], refused["hasLastGood"]) == (db, True)


async def test_a_refused_slice_casts_doubt_on_its_namespace(mesh, namespace, db):
    await namespace.service("db")
    await mesh.south.put_raw(mesh.south.key(namespace.name, "x-1", "endpointslices"), b"no zstd")
    answer = await until_verdict(mesh.daemon, db, "RecordUnreadable")
    assert "may belong to this Service" in answer["verdict"]["detail"]
    assert (await cli(mesh.daemon, "diff", "-n", namespace.name)).exit_code == 3
    assert f"{namespace.name}/x-1" in (await cli(mesh.daemon, "services", db, "--rejected")).stdout


async def test_a_refused_write_is_named_by_explain_status_and_diff(mesh, namespace, db):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1", "10.1.0.2"])
    await namespace.service("db")
    await namespace.wait_for("db", ["10.1.0.1", "10.1.0.2"])
    async with refused_slices(namespace, "frozen\x1b[31m"):
        await mesh.east.put(namespace.name, "db", ["10.1.0.2", "10.1.0.3"], zones={"10.1.0.2": "a"})
        answer = await until_verdict(mesh.daemon, db, "WriteFailed")
        assert "admission rule" in answer["verdict"]["fix"]
        status, diff = await cli(mesh.daemon, "status"), await cli(mesh.daemon, "diff", db)
        assert (status.exit_code, diff.exit_code) == (1, 1)
        assert f"clustermesh-sync explain {db}" in status.stdout
        assert diff.stdout.startswith(
            f"{db} from east\n"
            "  + 10.1.0.3         missing here\n"
            "  - 10.1.0.1         should be gone\n"
            "  ~ 10.1.0.2         outdated here\n"
            "  WriteFailed: "
        )
        assert r"frozen\x1b[31m" in diff.stdout
        assert await mesh.daemon.metric("clustermesh_sync_failing_pairs") == 1
        assert await mesh.daemon.metric("clustermesh_sync_endpoint_slice_syncs", result="error")
    await until_exit(mesh.daemon, 0, "diff", db)


async def test_a_second_writer_is_named(mesh, namespace, db):
    await mesh.east.put(namespace.name, "db", ["10.1.0.1"])
    await namespace.service("db")
    await namespace.wait_for("db", ["10.1.0.1"])

    async def rewrite_and_ask():
        [slice_] = await namespace.slices("db")
        await namespace.api.patch(slice_, {"endpoints": []})
        return (await data(mesh.daemon, "explain", db))["verdict"]["reason"]

    await eventually(rewrite_and_ask, "SecondWriter")
    assert "SecondWriter" in (await cli(mesh.daemon, "status")).stdout
    assert await mesh.daemon.metric("clustermesh_sync_second_writer_truces") == 1
