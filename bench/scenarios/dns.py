"""Measures the clusterset.local server, with a cheap client, since the two share the cores."""

import asyncio
import socket
import time
from itertools import cycle
from pathlib import Path

import dns.asyncquery
import dns.message
import yaml
from msgspec.structs import replace

from bench.local import Local, local_cluster
from bench.measure import Rows, cpu_seconds, resident_mib
from bench.remote import NAMESPACE
from kube import mcs
from kube.types import ENDPOINT_SLICES, Endpoint, EndpointPort, EndpointSlice, ObjectMeta
from lab.errors import LabError
from lab.host.ports import LOOPBACK
from lab.servers.daemons import DnsServer

_SECONDS, _IN_FLIGHT = 10, 32
_SLICES, _ENDPOINTS_EACH, _CHANGES = 200, 100, 50
_CRDS = Path(__file__).parents[2] / "helm/clustermesh-sync/files/mcs"


def _query(name: str) -> dns.message.Message:
    return dns.message.make_query(f"{name}.{NAMESPACE}.svc.clusterset.local", "A")


async def until_answered(server: DnsServer, name: str) -> None:
    query = _query(name)
    async with asyncio.timeout(60):
        while not (await dns.asyncquery.udp(query, LOOPBACK, port=server.port)).answer:
            await asyncio.sleep(0.005)


async def queries_a_second(server: DnsServer, names: list[str]) -> str:
    """Queries the names as fast as the server answers, and reports its rate and CPU use."""
    packets = cycle([_query(name).to_wire() for name in names])

    def ask() -> int:
        answers, ends = 0, time.perf_counter() + _SECONDS
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
            udp.settimeout(5)
            udp.connect((LOOPBACK, server.port))
            for _ in range(_IN_FLIGHT):
                udp.send(next(packets))
            while time.perf_counter() < ends:
                reply = udp.recv(512)
                if not answers % 1000 and not dns.message.from_wire(reply).answer:
                    raise LabError("the DNS server gave no address for an import")
                answers += 1
                udp.send(next(packets))
        return answers

    cpu = cpu_seconds(server.pid)
    answers = await asyncio.to_thread(ask)
    cores = (cpu_seconds(server.pid) - cpu) / _SECONDS
    return f"{answers / _SECONDS:,.0f} a second, on {cores:.2f} of a core"


async def large_service(directory: Path) -> Rows:
    """Measures the DNS server's CPU to apply one endpoint change and answer for a huge Service."""
    async with local_cluster(directory, ()) as local:
        client = local.plane.client
        await install_crds(local)
        spec = mcs.ServiceImportSpec(mcs.HEADLESS, ())
        imported = mcs.ServiceImport(ObjectMeta("big", NAMESPACE), spec)
        await client.create(mcs.SERVICE_IMPORTS, imported)
        slices = [await client.create(ENDPOINT_SLICES, _slice(each)) for each in range(_SLICES)]
        async with DnsServer(directory / "dns.log", kubeconfig=local.plane.kubeconfig) as server:
            await server.wait_until_ready()
            await dns.asyncquery.tcp(_query("big"), LOOPBACK, port=server.port)
            cpu = cpu_seconds(server.pid)
            for number, slice_ in enumerate(slices[:_CHANGES]):
                new = Endpoint((f"10.2.0.{number + 1}",), hostname=f"new-{number}")
                changed = replace(slice_, endpoints=(new, *slice_.endpoints[1:]))
                await client.update(ENDPOINT_SLICES, changed)
                await until_answered(server, f"{new.hostname}.east.big")
                await dns.asyncquery.tcp(_query("big"), LOOPBACK, port=server.port)
            each_ms = 1000 * (cpu_seconds(server.pid) - cpu) / _CHANGES
            result = f"{each_ms:.0f} ms, at {resident_mib(server):.0f} MiB resident"
    return {"DNS: CPU for a change to one of 20,000 endpoints, and the next answer": result}


def _slice(number: int) -> EndpointSlice:
    labels = {mcs.IMPORT_NAME_LABEL: "big", mcs.SOURCE_CLUSTER_LABEL: "east"}
    endpoints = tuple(
        Endpoint((f"10.1.{number}.{each + 1}",), hostname=f"pod-{number}-{each}")
        for each in range(_ENDPOINTS_EACH)
    )
    meta = ObjectMeta(f"big-{number}", NAMESPACE, labels=labels)
    return EndpointSlice(meta, "IPv4", endpoints, (EndpointPort("http", 8080, "TCP"),))


async def install_crds(local: Local) -> None:
    for crd in _CRDS.iterdir():
        await local.plane.api.create(yaml.safe_load(crd.read_text()))
    await asyncio.sleep(6)  # the apiserver delays each create for five seconds after a new CRD
