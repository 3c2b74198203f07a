"""Imitates a remote Cilium cluster, by writing Cilium's keys to a real mesh etcd."""

import asyncio
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from lab.clients.api import Json
from lab.clients.etcd_admin import EtcdError
from lab.host.ports import LOOPBACK
from lab.servers.etcd import MeshEtcd
from lab.servers.member import OwnEtcd
from lab.servers.peer_files import Aliases, ConfigDirectory
from lab.servers.relay import Relay
from lab.waiting import together

HEARTBEAT_KEY = "cilium/.heartbeat"
EXPORTS = "serviceexports"
NODES = "nodes"

# Port name to number, or to number and protocol.
Ports = Mapping[str, int | tuple[int, str]]


class FakePeer:
    """Writes one remote cluster's keys, as its clustermesh-apiserver would.

    It remembers its `records`, so `publish` can refill an etcd that was replaced. With `cached` it
    looks like a cluster behind KVStoreMesh, and several may share one etcd. With `exports` it
    advertises Multi-Cluster Services, and writes their sync marker.
    """

    def __init__(
        self,
        name: str,
        etcd: MeshEtcd | OwnEtcd,
        *,
        cluster_id: int = 7,
        cached: bool = False,
        exports: bool = False,
        relay: Relay | None = None,
        capabilities: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.etcd = etcd
        self.cluster_id = cluster_id
        self.cached = cached
        self.relay = relay
        self.capabilities = {
            "syncedCanaries": True,
            "maxConnectedClusters": 255,
            **({"cached": True} if cached else {}),
            **({"serviceExportsEnabled": True} if exports else {}),
            **(capabilities or {}),
        }
        self.config_key = f"cilium/cluster-config/{name}"
        self.records: dict[str, bytes] = {}
        self._leases: dict[str, int] = {}

    @property
    def mesh_etcd(self) -> MeshEtcd:
        """Its etcd, which must be one with a port and users."""
        assert isinstance(self.etcd, MeshEtcd), "an exporter's own etcd is read through a listener"
        return self.etcd

    def key(self, namespace: str, name: str, kind: str = "services") -> str:
        return f"{self._root(kind)}/{self.name}/{namespace}/{name}"

    def marker_key(self, kind: str = "services") -> str:
        return f"cilium/synced/{self.name}/{self._root(kind)}"

    def configure(
        self,
        directory: ConfigDirectory,
        *,
        endpoints: Sequence[str] = (),
        aliases: Aliases | None = None,
        role: str = "",
    ) -> None:
        """Writes this peer's config file, with the least privileged role that can read its keys."""
        etcd = self.mesh_etcd
        # The role `remote` may read only the config of the cluster that owns the etcd. Another
        # cluster in the same etcd is read as `admin`, as in Cilium's kvstore mode.
        direct = "remote" if self.name == etcd.cluster else "admin"
        identity = etcd.identity(role or ("local" if self.cached else direct))
        usual = [f"https://{LOOPBACK}:{self.relay.port}"] if self.relay else etcd.endpoints
        directory.add(self.name, endpoints or usual, identity, aliases)

    async def publish(self, *, marker: bool = True) -> None:
        """Writes the peer's keys in Cilium's order: config, heartbeat, records, sync markers."""
        await self.write_config()
        await beat(self.etcd)
        await self.etcd.admin.put_many(self.records, await self._lease())
        if marker:
            await self.write_marker()
            if "serviceExportsEnabled" in self.capabilities:
                await self.write_marker(EXPORTS)

    async def enable_exports(self) -> None:
        """Turns Multi-Cluster Services on in a peer that is published already."""
        self.capabilities["serviceExportsEnabled"] = True
        await self.publish()

    async def write_config(self) -> None:
        config = {"id": self.cluster_id, "capabilities": self.capabilities}
        await self.etcd.admin.put(self.config_key, json.dumps(config), await self._lease())

    async def write_marker(self, kind: str = "services") -> None:
        await self.etcd.admin.put(self.marker_key(kind), _now(), await self._lease())

    def record(
        self,
        namespace: str,
        name: str,
        backends: Iterable[str] | Mapping[str, Ports] = (),
        *,
        ports: Ports | None = None,
        hostnames: Mapping[str, str] | None = None,
        zones: Mapping[str, str] | None = None,
        hints: Mapping[str, Sequence[str]] | None = None,
        **fields: Any,
    ) -> Json:
        """Builds a service record, without writing it.

        `backends` maps addresses to ports, or lists addresses that share `ports` (http on 8080).
        """
        if not isinstance(backends, Mapping):
            backends = dict.fromkeys(backends, {"http": 8080} if ports is None else ports)
        zoned = {
            address: {
                "zone": zone,
                "forZones": [{"name": z} for z in (hints or {}).get(address, ())],
            }
            for address, zone in (zones or {}).items()
        }
        return {
            "cluster": self.name,
            "namespace": namespace,
            "name": name,
            "frontends": {},
            "backends": {address: _port_map(own) for address, own in backends.items()},
            **({"hostnames": dict(hostnames)} if hostnames else {}),
            **({"zones": zoned} if zoned else {}),
            "labels": {},
            "selector": {},
            "includeExternal": True,
            "shared": True,
            "clusterID": self.cluster_id,
            **fields,
        }

    async def put(
        self,
        namespace: str,
        name: str,
        backends: Iterable[str] | Mapping[str, Ports] = (),
        **details: Any,
    ) -> None:
        """Writes a service record; the arguments are those of `record`."""
        record = self.record(namespace, name, backends, **details)
        await self.put_raw(self.key(namespace, name), json.dumps(record).encode())

    def export_record(
        self,
        namespace: str,
        name: str,
        ports: Ports | None = None,
        *,
        created: str = "2026-01-01T00:00:00Z",
        **fields: Any,
    ) -> Json:
        """Builds an export record, by default for http on 80. `fields` use the JSON field names."""
        return {
            "cluster": self.name,
            "name": name,
            "namespace": namespace,
            "exportCreationTimestamp": created,
            "ports": [
                {"name": port_name, "protocol": port["Protocol"], "port": port["Port"]}
                for port_name, port in _port_map({"http": 80} if ports is None else ports).items()
            ],
            "type": "ClusterSetIP",
            "sessionAffinity": "None",
            "ipFamilies": ["IPv4"],
            "internalTrafficPolicy": "Cluster",
            **fields,
        }

    async def export(
        self, namespace: str, name: str, ports: Ports | None = None, **details: Any
    ) -> None:
        """Writes an export record. To add backends, call `put` with the derived Service's name."""
        await self.put_many([self.export_record(namespace, name, ports, **details)], EXPORTS)

    async def unexport(self, namespace: str, name: str) -> None:
        await self.delete(namespace, name, EXPORTS)

    async def put_node(self, name: str, health_address: str = "") -> None:
        """Writes a node record, which Cilium does for each of its cluster's Nodes."""
        record = {
            "Name": name,
            "Cluster": self.name,
            "ClusterID": self.cluster_id,
            "IPv4HealthIP": health_address,
        }
        await self.put_raw(f"{self._root(NODES)}/{self.name}/{name}", json.dumps(record).encode())

    async def delete_all(self, kind: str) -> None:
        """Deletes the records of a kind one by one, as KVStoreMesh does when they have expired.

        They stay in `records`, so `restore` can write them again.
        """
        # Sent together, since after a pause the first would count as an ordinary delete.
        await together(*map(self.etcd.admin.delete, self._records_of(kind)))

    async def restore(self, kind: str) -> None:
        await self.etcd.admin.put_many(self._records_of(kind), await self._lease())

    async def put_many(self, records: Iterable[Json], kind: str = "services") -> None:
        values = {
            self.key(r["namespace"], r["name"], kind): json.dumps(r).encode() for r in records
        }
        self.records |= values
        await self.etcd.admin.put_many(values, await self._lease())

    async def put_raw(self, key: str, value: bytes) -> None:
        self.records[key] = value
        await self.etcd.admin.put(key, value, await self._lease())

    async def delete(self, namespace: str, name: str, kind: str = "services") -> None:
        key = self.key(namespace, name, kind)
        self.records.pop(key, None)
        await self.etcd.admin.delete(key)

    async def expire(self) -> None:
        """Revokes the peer's lease, which deletes its keys, as when Cilium's writer has died."""
        await self.etcd.admin.revoke(self._leases.pop(self.etcd.token))

    def _records_of(self, kind: str) -> dict[str, bytes]:
        return {k: v for k, v in self.records.items() if k.startswith(self._root(kind))}

    def _root(self, kind: str) -> str:
        return f"cilium/{'cache' if self.cached else 'state'}/{kind}/v1"

    async def _lease(self) -> int:
        # An etcd that was replaced has a new token, and none of the old leases.
        if (token := self.etcd.token) not in self._leases:
            self._leases.setdefault(token, await self.etcd.admin.grant(24 * 3600))
        return self._leases[token]


async def beat(etcd: MeshEtcd | OwnEtcd) -> None:
    await etcd.admin.put(HEARTBEAT_KEY, _now())


async def keep_beating(etcd: MeshEtcd | OwnEtcd, period: float = 60) -> None:
    """Writes Cilium's heartbeat key every `period` seconds.

    Run one for each etcd, with `waiting.background`. Without it, the peers in that etcd turn stale
    after two minutes.
    """
    while True:
        await asyncio.sleep(period)
        with suppress(EtcdError):  # It may be down on purpose.
            await beat(etcd)


def _port_map(ports: Ports) -> Json:
    pairs = {name: (port, "TCP") if isinstance(port, int) else port for name, port in ports.items()}
    return {name: {"Protocol": protocol, "Port": port} for name, (port, protocol) in pairs.items()}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
