"""Measures how a huge or noisy peer affects the daemon's memory and other peers' latency."""

import asyncio
from itertools import cycle
from pathlib import Path

import zstandard

from bench.measure import SECONDS, Rows, churn, resident_mib, timed_change, until_quiet
from bench.remote import NAMESPACE, Load, rotation
from bench.subjects import synced
from clustermesh.formats.keyspace import Format
from clustermesh.formats.records import MAX_BACKENDS
from clustermesh.formats.wire.v1.endpoint_slice_pb2 import ClusterEndpointSlice
from lab.clients.slices import SERVICE_LABEL
from lab.servers.daemons import Daemon
from lab.servers.peer import FakePeer
from lab.waiting import background, until

_LOAD = Load(peers=2, services=100)
_FLOOD_RATE = 20
_UNWANTED = 100


async def flood(directory: Path) -> Rows:
    """Measures a peer's latency while another keeps rewriting a huge record, wanted or not."""
    rows = {}
    async with synced(directory, _LOAD) as (local, mesh, daemon, _):
        healthy, noisy = mesh.peers
        sources = rotation([source for source in mesh.sources if source.peer is healthy])
        await _switch_to_slices(noisy, daemon)
        message = _largest_slice(noisy)
        versions = []
        for number in range(101):  # a prime, or every version that is decoded might be the same
            message.endpoints[-1].addresses[0] = f"10.2.0.{number + 1}"
            versions.append(_value(message, "flooded"))

        async def rewrite() -> None:
            for value in cycle(versions):
                await _put(noisy, "flooded", value)
                await asyncio.sleep(1 / _FLOOD_RATE)

        for kind in ("unwanted", "wanted"):
            await _put(noisy, "flooded", versions[0])
            if kind == "wanted":
                local.imported.expect(message.endpoints[0].addresses[0])
                await local.create_services(["flooded"])
                await local.imported.latencies()
            await until_quiet(daemon)
            async with background(rewrite()):
                result = await churn(
                    local.imported, daemon, sources, timed_change(local), 20, SECONDS
                )
                memory = resident_mib(daemon)
            title = f"A peer floods one {kind} key of 50,000 endpoints: another's latency, p99"
            rows[title] = f"{result.percentile_ms(0.99):.0f} ms, at {memory:.0f} MiB resident"
    return rows


async def unwanted(directory: Path) -> Rows:
    async with synced(directory, _LOAD) as (_, mesh, daemon, _):
        peer = mesh.peers[-1]
        await _switch_to_slices(peer, daemon)
        await until_quiet(daemon, longest=15)
        before, stored = resident_mib(daemon), 0
        message = _largest_slice(peer)
        for name in (f"unwanted-{n}" for n in range(_UNWANTED)):
            await _put(peer, name, value := _value(message, name))
            stored += len(value)
        await _until_slices(daemon, peer, _UNWANTED)
        growth = resident_mib(daemon) - before
    title = f"{_UNWANTED} unwanted records of 50,000 endpoints: resident memory"
    return {title: f"{growth:+.0f} MiB, for {stored / 2**20:.1f} MiB in etcd"}


async def _switch_to_slices(peer: FakePeer, daemon: Daemon) -> None:
    peer.capabilities["endpointSlicesExportMode"] = "endpointslices-only"
    await peer.write_config()
    await peer.write_marker(Format.ENDPOINT_SLICES)
    await daemon.wait_for_log("cluster is ready", cluster=peer.name, format=Format.ENDPOINT_SLICES)


async def _until_slices(daemon: Daemon, peer: FakePeer, count: int) -> None:
    async def all_read() -> bool:
        metric = "clustermesh_sync_remote_cluster_endpoint_slices"
        return await daemon.metric(metric, target_cluster=peer.name) == count

    await until(all_read, "every record to be read", timeout=900, period=1)


def _largest_slice(peer: FakePeer) -> ClusterEndpointSlice:
    message = ClusterEndpointSlice(
        cluster=peer.name, cluster_id=peer.cluster_id, namespace=NAMESPACE, address_type="IPv4"
    )
    message.ports.add(name="http", port=8080)
    for n in range(MAX_BACKENDS):
        endpoint = message.endpoints.add(addresses=[f"10.1.{n >> 8}.{n & 255}"], zone="zone-a")
        endpoint.hints.for_zones.add(name="zone-a")
    return message


def _value(message: ClusterEndpointSlice, name: str) -> bytes:
    message.name = message.labels[SERVICE_LABEL] = name
    return zstandard.compress(message.SerializeToString())


async def _put(peer: FakePeer, name: str, value: bytes) -> None:
    await peer.etcd.admin.put(peer.key(NAMESPACE, name, Format.ENDPOINT_SLICES), value)
