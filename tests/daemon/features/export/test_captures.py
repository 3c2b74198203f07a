"""What `export` writes for the inputs that a real Cilium was given."""

import json
from datetime import datetime

import pytest
import yaml

from clustermesh.formats.records import Backend, Port, merge
from clustermesh.formats.slice_format import decode_slice
from tests.support.exporting import CONFIG, HEARTBEAT, MARKERS, SERVICES, SLICES, Source
from tests.support.mesh.encoded import decode_service
from tests.support.paths import FIXTURES
from tests.support.scene import Scene

CILIUM = json.loads((FIXTURES / "keyspace.json").read_text())


@pytest.fixture(scope="module")
async def ours(control_plane, tmp_path_factory):
    async with Scene(tmp_path_factory.mktemp("captures")) as scene:
        etcd = await scene.mesh_etcd(heartbeat=False)
        source = Source(scene, control_plane, await scene.namespace(control_plane, "shop"), etcd)
        await source.take_part("true")
        for obj in yaml.safe_load_all((FIXTURES / "inputs.yaml").read_text()):
            if obj["kind"] != "ServiceExport":
                await source.api.create(obj)
        await source.exporter("--format=both")
        keyspace = await etcd.admin.get_prefix("cilium/")
        await source.take_part(None)
    return keyspace


def under(prefix, keyspace):
    return {
        key.removeprefix(prefix): value for key, value in keyspace.items() if key.startswith(prefix)
    }


def slice_records(keyspace):
    return [
        decode_slice("east", 7, tuple(key.split("/")), value)
        for key, value in under(SLICES, keyspace).items()
    ]


def test_service_records_equal_ciliums_as_json(ours):
    def parsed(keyspace):
        return {key: json.loads(value) for key, value in under(SERVICES, keyspace).items()}

    assert len(parsed(CILIUM)) == 7
    assert parsed(ours) == parsed(CILIUM)


def test_every_marker_of_ciliums_is_written_and_one_for_slices(ours):
    assert set(under(MARKERS, ours)) == {*under(MARKERS, CILIUM), "cilium/state/endpointslices/v1"}


def test_the_config_and_the_first_heartbeat_are_there_at_once(ours):
    assert json.loads(ours[CONFIG]) == {
        "id": 7,
        "capabilities": {
            "syncedCanaries": True,
            "maxConnectedClusters": 255,
            "serviceExportsEnabled": False,
            "endpointSlicesExportMode": "services-and-endpointslices",
        },
    }
    assert datetime.fromisoformat(ours[HEARTBEAT].decode()).tzinfo


def test_imported_and_unshared_slices_get_no_slice_record(ours):
    names = {key.removeprefix("shop/") for key in under(SLICES, ours)}
    assert names == {
        "cart-a",
        "cart-b",
        "db-a",
        "echo-b",
        "peers-a",
        "plain-a",
        "rollout-a",
        "rollout-b",
    }


def test_both_formats_decode_to_the_same_serving_backends(ours):
    slices = slice_records(ours)
    for key, value in under(SERVICES, ours).items():
        name = tuple(key.split("/"))
        record = decode_service("east", name, value)
        parts = [each for each in slices if each.service == name]
        from_slices = merge(parts).backends if parts else ()
        assert not record.drops
        assert set(record.backends) == {
            Backend(b.address, b.ports, b.hostname, b.zone, b.for_zones)
            for b in from_slices
            if b.serving
        }


def test_slice_records_carry_real_conditions(ours):
    backends = {b.address: b for record in slice_records(ours) for b in record.backends}
    ports = (Port("dns", 53, "UDP"), Port("http", 8080))
    assert backends["10.42.3.19"] == Backend("10.42.3.19", ports, ready=False, terminating=True)
    assert backends["10.42.3.20"] == Backend("10.42.3.20", ports, ready=False, serving=False)
