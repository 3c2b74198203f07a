"""Sends DNS queries to a cluster's CoreDNS."""

import dns.asyncquery
import dns.exception
import dns.message
import dns.rcode

from lab.clusters.multicluster import ZONE
from lab.errors import LabError
from lab.host.ports import LOOPBACK

DOMAIN = "cluster.local"


def qualified(name: str) -> str:
    """Completes `db.shop` and `db.shop.svc` as a Pod's search path would."""
    name = name.removesuffix(".")
    return (
        name
        if name.lower().endswith((DOMAIN, ZONE, ".arpa"))
        else f"{name.removesuffix('.svc')}.svc.{DOMAIN}"
    )


async def resolve(port: int, name: str, kind: str = "A") -> list[str]:
    """Queries the CoreDNS at `port`. Returns the sorted records, or [] for an unknown name."""
    try:
        query = dns.message.make_query(qualified(name), kind)
    except (dns.exception.DNSException, ValueError) as error:
        raise LabError(f"cannot ask for {kind!r} records of {name!r}: {error}") from error
    try:
        answer = await dns.asyncquery.tcp(query, LOOPBACK, timeout=10, port=port)
    except (dns.exception.DNSException, OSError, EOFError) as error:
        raise LabError(f"CoreDNS at {LOOPBACK}:{port} does not answer: {error}") from error
    if answer.rcode() not in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN):
        raise LabError(f"CoreDNS answered {dns.rcode.to_text(answer.rcode())} for {name!r}")
    return sorted(record.to_text() for records in answer.answer for record in records)
