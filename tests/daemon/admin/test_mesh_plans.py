"""What `rotate` and `leave` make of unusual Peers."""

import ssl

import pytest
from msgspec.structs import replace

from daemon.admin.mesh import leave, rotation_plan
from daemon.admin.mesh.clusters import Cluster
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


@pytest.mark.parametrize(
    ("metadata", "reasons"),
    [
        ({}, []),
        ({"annotations": {"argocd.argoproj.io/tracking-id": "mesh"}}, ["FromGit"]),
        ({"finalizers": ("example.com/keep",)}, ["Finalizer"]),
    ],
)
def test_leave_warns_of_a_peer_that_deleting_does_not_remove(metadata, reasons):
    west, north = (
        replace(each, metadata=replace(each.metadata, **metadata))
        for each in (peer("west", 2), peer("north", 3))
    )
    cluster = Cluster("east", "", None, "", "", 0)
    departure = leave.Departure(cluster, "east", by_name(west, north), ["west"])
    assert [each.reason for each in leave.lasting_peers(departure)] == reasons
