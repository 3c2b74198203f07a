"""A DNS client that costs little, since it shares the cores with the server that it measures."""

import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache

import dns.message
from dns.rcode import Rcode

from bench.remote import NAMESPACE
from lab.errors import LabError
from lab.host.ports import LOOPBACK

_CLIENTS = 16
_QUERIES_A_CONNECTION = 128  # CoreDNS 1.8 closes a connection after so many


def query(name: str) -> dns.message.Message:
    return dns.message.make_query(f"{name}.{NAMESPACE}.svc.clusterset.local", "A", use_edns=0)


@cache
def packet_for(name: str) -> bytes:
    return query(name).to_wire()


def addresses_in(reply: bytes) -> list[str]:
    """The reply's addresses, sorted. Only NXDOMAIN may have none."""
    message = dns.message.from_wire(reply)
    if not message.answer and message.rcode() != Rcode.NXDOMAIN:
        raise LabError(f"a DNS server gave no address and no NXDOMAIN:\n{message}")
    return sorted(record.to_text() for records in message.answer for record in records)


def ask(port: int, packets: Sequence[bytes], tcp: bool, rate: float | None = None) -> list[bytes]:
    """Sends the packets from 16 sockets, or from one at `rate` a second, and returns the replies.

    A socket has one query in flight, as with CoreDNS's `forward`.
    """
    clients = 1 if rate else _CLIENTS
    batch, started = clients * _QUERIES_A_CONNECTION, time.perf_counter()
    replies: list[bytes] = []
    for first in range(0, len(packets), batch):
        with ExitStack() as stack:
            sockets = [stack.enter_context(_connect(port, tcp)) for _ in range(clients)]
            part = packets[first : first + batch]
            for number in range(len(part) + clients):
                client = sockets[number % clients]
                if number >= clients:
                    replies.append(_receive(client) if tcp else client.recv(2048))
                if number < len(part):
                    if rate:
                        time.sleep(max(0, started + len(replies) / rate - time.perf_counter()))
                    packet = part[number]
                    client.send(len(packet).to_bytes(2) + packet if tcp else packet)
    return replies


def _connect(port: int, tcp: bool) -> socket.socket:
    client = socket.socket(type=socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM)
    client.settimeout(10)
    client.connect((LOOPBACK, port))
    return client


def _receive(client: socket.socket) -> bytes:
    data = b""
    while len(data) < 2 + int.from_bytes(data[:2]):
        if not (more := client.recv(32768)):
            raise ConnectionError("the DNS server closed the connection")
        data += more
    return data[2:]
