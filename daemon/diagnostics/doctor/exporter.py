"""Checks the connection to the exporter's etcd, and then the exporter's keys in it."""

from collections.abc import Sequence

from msgspec.structs import replace

from clustermesh.peers.etcd_config import EtcdConfig
from daemon.diagnostics.doctor.peers import check_endpoints
from daemon.diagnostics.doctor.steps import passed, steps
from daemon.runtime.feature import Feature
from daemon.runtime.findings import Finding

# The connection checks are shared with peers. These replace the fixes that mention a peer.
_FIXES = {
    "certificates": "make the files that --etcd-config names PEM, and readable by this user",
    "name": "correct the endpoint in --etcd-config",
    "tcp": "check that etcd listens there, and that no firewall or NetworkPolicy is in the way",
    "tls": "check the endpoint and the three TLS files in --etcd-config against etcd's "
    "certificate, and the CA that etcd trusts",
}


async def check_etcd(
    config: EtcdConfig, features: Sequence[Feature], timeout: float
) -> list[Finding]:
    found: list[Finding] = []
    with steps(found):
        await check_endpoints(config, timeout, found)
    found = [replace(f, fix=_FIXES[f.subject]) if "peer" in f.fix else f for f in found]
    if passed(found):
        found += [each for f in features for check in f.checks for each in await check()]
    return found
