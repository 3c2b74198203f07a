"""A light DNS client for the clusterset.local server, which shares the cores with it."""

import asyncio
import socket
import time
from itertools import cycle

import dns.asyncquery
import dns.message

from bench.measure import cpu_seconds
from bench.remote import NAMESPACE
from lab.daemons import DnsServer
from lab.errors import LabError
from lab.ports import LOOPBACK

_SECONDS, _IN_FLIGHT = 10, 32


def _query(name: str) -> dns.message.Message:
    return dns.message.make_query(f"{name}.{NAMESPACE}.svc.clusterset.local", "A")


async def until_answered(server: DnsServer, name: str) -> None:
    query = _query(name)
    async with asyncio.timeout(60):
        while not (await dns.asyncquery.udp(query, LOOPBACK, port=server.port)).answer:
            await asyncio.sleep(0.005)


async def queries_a_second(server: DnsServer, names: list[str]) -> str:
    """Asks for the names in turn, as fast as they are answered."""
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
