"""What `rotate` and `leave` make of unusual Peers."""

import ssl

from msgspec.structs import replace

from daemon.admin.mesh import rotation_plan
from tests.daemon.admin.join.planning import by_name, ca, member, peer


def test_rotate_reports_a_peer_whose_ca_has_a_damaged_key():
    der = ssl.PEM_cert_to_DER_cert(ca("west"))
    damaged = ssl.DER_cert_to_PEM_cert(der.replace(b"\3\x42\0\4", b"\3\x42\0\5"))
    west = peer("west", 2)
    west = replace(west, spec=replace(west.spec, ca=damaged))
    members = [
        rotation_plan.Member("east", member("east", 1).identity, by_name(west)),
        rotation_plan.Member("west", member("west", 2).identity, {}),
    ]
    (found,) = rotation_plan.obstacles(members)
    assert (found.subject, found.reason) == ("east", "WrongCA")
