"""Our validation against the real apiserver's: what we keep it accepts, what we drop it refuses."""

import msgspec
import pytest

from clustermesh.formats.records import Backend, Port
from clustermesh.formats.validate import clean_backends, clean_ports
from daemon.features.slices.standins import StandIns, stand_ins
from kube.errors import ApiError
from kube.reconciler import Options, reconcile
from kube.types import ObjectMeta, Service
from lab.clients.api import collection
from lab.clients.slices import SLICES

ADDRESSES = """
0.0.0.0 0.0.0.1 126.255.255.255 127.0.0.1 127.255.0.1 169.253.0.1 169.254.0.1 224.0.0.1 224.0.0.255
224.0.1.1 239.1.1.1 255.255.255.255 1.2.3 256.0.0.1 :: ::1 ::2 fe7f::1 fe80::1 febf::1 fec0::1
ff01::1 ff02::1 ff12::1 ff05::1 fd00::1%eth0 1:0:0:2:0:0:0:3 1:0:0:2:3:0:0:4 1:0:2:3:4:5:6:7 FD00::A
::1.2.3.4 64:ff9b::1.2.3.4 ::ffff:10.0.0.1 ::ffff:127.0.0.1
""".split()  # noqa: SIM905
TEXTS = [
    "a",
    "0",
    "A",
    "a-b",
    "-a",
    "a-",
    "a_b",
    "a.b",
    "a..b",
    "a b",
    "a\n",
    "é",
    "a" * 63,
    "a" * 64,
]
KEYS = [*TEXTS, "a/b", "a.b/C_d", "A/b", "/b", "a/", "a/b/c", "a" * 253 + "/b", "a" * 254 + "/b"]
ANY = "10.0.0.1"

CLAIMS = {
    "addresses": [Backend(address) for address in ADDRESSES],
    "hostnames": [Backend(ANY, hostname=text) for text in TEXTS],
    "hints": [Backend(ANY, for_zones=(*zones,)) for zones in ("aa", "abcdefgh", "abcdefghi")]
    + [Backend(ANY, zone=text, for_zones=(text,)) for text in TEXTS],
    "port names": [Backend(ANY, (Port(text, 1),)) for text in ["", *TEXTS]]
    + [Backend(ANY, (Port(name, 1), Port(name, 2, "UDP"))) for name in ("", "a")],
    "protocols": [Backend(ANY, (Port("a", 1, each),)) for each in ("UDP", "SCTP", "tcp", "ANY")],
    "app protocols": [Backend(ANY, (Port("a", 1, "TCP", key),)) for key in KEYS],
}


async def is_accepted(api, backend):
    auto = {"service.kubernetes.io/topology-mode": "Auto"}
    service = Service(ObjectMeta("db", "default", "uid", annotations=auto))
    standing = stand_ins("east", [backend], StandIns())
    plan = reconcile(service, standing.pods, standing.nodes("east"), [], Options("test"))
    (body,) = (msgspec.to_builtins(write.slice) for write in plan if write.added)
    body["metadata"]["name"] = "trial"
    try:
        await api.request("POST", f"{collection(*SLICES, 'default')}?dryRun=All", body)
    except ApiError as error:
        if error.code != 422:
            raise
        return False
    return True


@pytest.mark.parametrize("kind", CLAIMS)
async def test_we_drop_just_what_the_apiserver_would_refuse(api, kind):
    for claim in CLAIMS[kind]:
        drops = []
        ports, port_fault = clean_ports(claim.ports)
        for kept in clean_backends([msgspec.structs.replace(claim, ports=ports)], (), drops):
            assert await is_accepted(api, kept), kept
        if drops or port_fault:
            assert not await is_accepted(api, claim), claim
