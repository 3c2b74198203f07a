"""Measures the clusterset.local server: beside CoreDNS, and with ten times the usual zone."""

import asyncio
import ctypes
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from ipaddress import IPv4Address
from itertools import count
from pathlib import Path
from statistics import median

import dns.asyncquery
import yaml
from msgspec.structs import replace

from bench.local import Local, for_each, local_cluster
from bench.measure import Rows, resident_mib
from bench.progress import announce, say
from bench.remote import NAMESPACE
from bench.scenarios.dns_client import addresses_in, ask, packet_for, query
from kube import mcs
from kube.types import (
    ENDPOINT_SLICES,
    SERVICE_NAME_LABEL,
    Conditions,
    Endpoint,
    EndpointPort,
    EndpointSlice,
    ObjectMeta,
)
from lab.errors import LabError
from lab.host import tools
from lab.host.ports import LOOPBACK, free_port
from lab.host.process import Process
from lab.servers.daemons import DnsServer
from lab.waiting import together

_ROUNDS, _IMPORTS, _PODS_EACH, _SLICE_SIZE = 3, 1000, 20, 100
_REPEATS, _CHECKED = 40, 100
_CHURN_SECONDS, _CHANGE_RATE, _QUERY_RATE = 5, 20, 200
_CRDS = Path(__file__).parents[2] / "helm/clustermesh-sync/files/mcs"
_OURS, _CACHED, _UNCACHED = "ours", "CoreDNS with its cache", "CoreDNS without"
# No `loadbalance`, `prometheus` or `log`, each of which would cost CoreDNS some CPU.
_COREFILE = """\
clusterset.local:{port} {{
    bind {host}
    kubernetes clusterset.local {{
        kubeconfig "{kubeconfig}" lab
    }}
    {cache}
}}
"""


class CoreDns(Process):
    """CoreDNS, which serves the cluster's Services and their slices as clusterset.local."""

    def __init__(self, program: Path, local: Local, cache: bool) -> None:
        self.port, plane = free_port(), local.plane
        corefile = plane.directory / "Corefile"
        corefile.write_text(
            _COREFILE.format(
                port=self.port,
                host=LOOPBACK,
                kubeconfig=plane.kubeconfig,
                cache="cache 30" if cache else "",
            )
        )
        # One thread, as ours has, so that no idle one spends CPU in search of work.
        env = {"GOMAXPROCS": "1"}
        super().__init__("CoreDNS", [program, "-conf", corefile], plane.directory / "core.log", env)


Server = DnsServer | CoreDns


class Zone:
    """Writes the imports and slices, and keeps the addresses that each name must have.

    With `services`, each import has a Service of its name, which gives CoreDNS the same records.
    The slices name no source cluster, so that a Pod has the same name in both servers.
    """

    def __init__(self, local: Local, services: bool) -> None:
        self.local = local
        self.addresses: dict[str, list[str]] = {}
        self.with_ip: list[str] = []
        self.slices: dict[str, list[EndpointSlice]] = defaultdict(list)
        self._services = services
        self._pods = count()

    async def add_imports(self, numbers: Iterable[int]) -> None:
        """Adds imports of the usual size. Every other one is headless."""

        async def add(number: int) -> None:
            ip = None if number % 2 else str(IPv4Address("10.96.1.0") + number)
            await self.add(f"svc-{number}", _PODS_EACH, ip)

        await for_each(numbers, add)

    async def add(self, name: str, pods: int, ip: str | None = None) -> None:
        plane, meta = self.local.plane, ObjectMeta(name, NAMESPACE)
        kind, ips = (mcs.CLUSTERSET_IP, (ip,)) if ip else (mcs.HEADLESS, ())
        spec = mcs.ServiceImportSpec(kind, (mcs.ImportPort(80, "http", "TCP"),), ips)
        await plane.client.create(mcs.SERVICE_IMPORTS, mcs.ServiceImport(meta, spec))
        if self._services:
            service = {
                "metadata": {"namespace": NAMESPACE, "name": name},
                "spec": {"clusterIP": ip or "None", "ports": [{"name": "http", "port": 80}]},
            }
            await plane.api.create({"apiVersion": "v1", "kind": "Service", **service})
        endpoints = tuple(self._new_pod() for _ in range(pods))
        labels = {mcs.IMPORT_NAME_LABEL: name, SERVICE_NAME_LABEL: name}
        for first in range(0, pods, _SLICE_SIZE):
            slice_ = EndpointSlice(
                ObjectMeta(f"{name}-{first}", NAMESPACE, labels=labels),
                "IPv4",
                endpoints[first : first + _SLICE_SIZE],
                (EndpointPort("http", 8080, "TCP"),),
            )
            self.slices[name].append(await plane.client.create(ENDPOINT_SLICES, slice_))
        if ip:
            self.with_ip.append(name)
            self.addresses[name] = [ip]
        else:
            self.addresses[name] = [each.addresses[0] for each in endpoints]
            self.addresses |= {f"{each.hostname}.{name}": [*each.addresses] for each in endpoints}

    async def replace_pod(self, name: str) -> str:
        """Replaces a Pod in the next slice of a headless import, and returns the new Pod's name."""
        slice_, new = self.slices[name].pop(0), self._new_pod()
        old, *others = slice_.endpoints
        changed = replace(slice_, endpoints=(*others, new))
        self.slices[name].append(await self.local.plane.client.update(ENDPOINT_SLICES, changed))
        self.addresses[name].remove(*self.addresses.pop(f"{old.hostname}.{name}"))
        self.addresses[name] += new.addresses
        self.addresses[f"{new.hostname}.{name}"] = [*new.addresses]
        return f"{new.hostname}.{name}"

    def _new_pod(self) -> Endpoint:
        number = next(self._pods)
        address = str(IPv4Address("10.128.0.1") + number)
        return Endpoint((address,), Conditions(True, True, False), f"pod-{number}")


async def beside_coredns(directory: Path) -> Rows:
    """Measures queries for a second of CPU. The servers take turns, each as a new process."""
    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    async with local_cluster(directory, ()) as local:
        await install_crds(local)
        zone = Zone(local, services=True)
        await zone.add_imports(range(_IMPORTS))
        names = list(zone.addresses)
        unknown = [f"ghost-{number}" for number in range(len(names))]
        await zone.add("big", 1000)
        for number, subject in enumerate([_OURS, _CACHED, _UNCACHED] * _ROUNDS):
            announce(f"round {number // 3 + 1} of {_ROUNDS}: {subject}")
            found = {}
            for tcp, over in ((False, "over UDP"), (True, "over TCP")):
                async with _started(local, subject) as server:
                    found[f"distinct names {over}"] = await _rate(server, zone, names, tcp)
                    await _rate(server, zone, zone.with_ip, tcp)  # puts them back in its cache
                    repeated = zone.with_ip * _REPEATS
                    found[f"repeated names {over}"] = await _rate(server, zone, repeated, tcp)
                    if not tcp:
                        found[f"unknown names {over}"] = await _rate(server, zone, unknown, tcp)
                    else:
                        title = f"1,000 endpoints under churn {over}"
                        found[title] = await _rate_under_churn(server, zone)
            for title, rate in found.items():
                say(f"{title}: {rate:,.0f}")
                rates[title][subject].append(rate)
    return {f"DNS queries a CPU second: {title}": _compared(each) for title, each in rates.items()}


def _compared(rates: dict[str, list[float]]) -> str:
    ours, cached, uncached = (median(rates[each]) for each in (_OURS, _CACHED, _UNCACHED))
    return (
        f"{ours:,.0f}, {ours / max(cached, uncached):.1f} x CoreDNS "
        f"({cached:,.0f} with its cache, {uncached:,.0f} without)"
    )


async def large_zone(directory: Path) -> Rows:
    """Measures our server with 1,000 and 10,000 imports, and with one of 20,000 endpoints."""
    rows = {}
    async with local_cluster(directory / "imports", ()) as local:
        await install_crds(local)
        zone = Zone(local, services=False)
        for first, size in ((0, _IMPORTS), (_IMPORTS, 10 * _IMPORTS)):
            announce(f"{size:,} imports")
            await zone.add_imports(range(first, size))
            rounds = [await _costs(zone) for _ in range(_ROUNDS)]
            start, start_cpu, memory, each_query, change = map(median, zip(*rounds, strict=True))
            rows[f"DNS with {size:,} imports"] = (
                f"ready in {start:.1f} s ({start_cpu:.1f} s of CPU), {memory:.0f} MiB; "
                f"CPU: {1e6 * each_query:.0f} µs a distinct name, {1000 * change:.2f} ms a change"
            )
    async with local_cluster(directory / "endpoints", ()) as local:
        await install_crds(local)
        zone = Zone(local, services=False)
        await zone.add("big", 20_000)
        async with _started(local, _OURS) as server:
            change = await _change_seconds(server, zone, ["big"] * 50)
            result = f"{1000 * change:.1f} ms, at {resident_mib(server):.0f} MiB resident"
    return rows | {"DNS: CPU for a change to one of 20,000 endpoints, and the next answer": result}


async def _costs(zone: Zone) -> tuple[float, ...]:
    """The start's seconds, CPU seconds and MiB, then the CPU seconds of a query and a change."""
    names, started = list(zone.addresses), time.perf_counter()
    async with _started(zone.local, _OURS) as server:
        start = time.perf_counter() - started, _cpu_seconds(server), resident_mib(server)
        rate = await _rate(server, zone, names[:: len(names) // 10_000], tcp=False)
        headless = [f"svc-{number}" for number in range(1, 200, 2)]
        return *start, 1 / rate, await _change_seconds(server, zone, headless)


@asynccontextmanager
async def _started(local: Local, subject: str) -> AsyncIterator[Server]:
    if subject == _OURS:
        log = local.plane.directory / "dns.log"
        async with DnsServer(log, kubeconfig=local.plane.kubeconfig) as ours:
            await ours.wait_until_ready()
            yield ours
    else:
        async with CoreDns(await tools.program("coredns"), local, subject == _CACHED) as theirs:
            await theirs.until(lambda: "CoreDNS-" in theirs.output(), "it listened")
            await until_answered(theirs, "big")
            yield theirs


async def _rate(server: Server, zone: Zone, names: Sequence[str], tcp: bool) -> float:
    """Queries for a second of CPU, as fast as they are answered. Checks a sample of the answers."""
    packets = [packet_for(name) for name in names]
    before = _cpu_seconds(server)
    replies = await asyncio.to_thread(ask, server.port, packets, tcp)
    rate = len(names) / (_cpu_seconds(server) - before)
    for name, reply in list(zip(names, replies, strict=True))[:: len(names) // _CHECKED + 1]:
        if addresses_in(reply) != sorted(zone.addresses.get(name, ())):
            raise LabError(f"{server.name} gave {addresses_in(reply)} for {name}")
    return rate


async def _rate_under_churn(server: Server, zone: Zone) -> float:
    """Queries for a second of CPU, changes included, with both at a fixed rate.

    At full speed, the changes would be too small a part of the work to show.
    """
    packet = packet_for("big")

    async def change() -> None:
        started = time.perf_counter()
        for number in range(1, _CHURN_SECONDS * _CHANGE_RATE + 1):
            await zone.replace_pod("big")
            await asyncio.sleep(started + number / _CHANGE_RATE - time.perf_counter())

    def is_current() -> bool:
        return addresses_in(*ask(server.port, [packet], True, 1)) == sorted(zone.addresses["big"])

    packets, before = [packet] * _CHURN_SECONDS * _QUERY_RATE, _cpu_seconds(server)
    await together(change(), asyncio.to_thread(ask, server.port, packets, True, _QUERY_RATE))
    rate = len(packets) / (_cpu_seconds(server) - before)
    await server.until(partial(asyncio.to_thread, is_current), "it gave all 1,000", period=0.2)
    return rate


async def _change_seconds(server: Server, zone: Zone, names: Sequence[str]) -> float:
    """The CPU to take in a new Pod, and then answer for the Pod and for its import."""
    before = _cpu_seconds(server)
    for name in names:
        await until_answered(server, await zone.replace_pod(name))
        await asyncio.to_thread(ask, server.port, [packet_for(name)], True, 1)
    return (_cpu_seconds(server) - before) / len(names)


def _cpu_seconds(process: Process) -> float:
    """The process's CPU clock. psutil counts ticks of 10 ms, which is too coarse for these runs."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise process.failure(f"{process.name} has ended")
    return time.clock_gettime(clock.value)


async def until_answered(server: Server, name: str) -> None:
    async with asyncio.timeout(60):
        while not (await dns.asyncquery.udp(query(name), LOOPBACK, port=server.port)).answer:
            await asyncio.sleep(0.005)


async def install_crds(local: Local) -> None:
    for crd in _CRDS.iterdir():
        await local.plane.api.create(yaml.safe_load(crd.read_text()))
    await asyncio.sleep(6)  # the apiserver delays each create for five seconds after a new CRD
