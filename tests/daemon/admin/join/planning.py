"""Builds the facts of clusters, for tests of planning."""

from dataclasses import replace
from datetime import timedelta
from functools import cache
from ipaddress import ip_network

import pytest

from clustermesh.peers.authority import new_authority
from daemon.admin.mesh.clusters import MeshError
from daemon.admin.mesh.join.facts import Facts, Release, Request
from daemon.admin.mesh.join.helm import read_chart
from daemon.admin.mesh.join.plan import plan
from daemon.diagnostics.cilium import CiliumConfig
from daemon.local.mesh.peer import Identity, IdentityData, Peer, PeerSpec, PeerStatus
from kube.mcs import DatedMeta
from kube.types import Condition, ObjectMeta

CHART = read_chart()
IMAGE = {"repository": "registry.example/sync", "tag": "1", "digest": ""}


def networks(*texts):
    return tuple(map(ip_network, texts))


@cache
def ca(name):
    return new_authority(name, timedelta(days=1)).certificate_pem.decode()


def spec(name, number):
    return PeerSpec(number, (f"192.0.2.{number}:2379",), ca(name), (f"10.{number}.0.0/16",))


def peer(name, number, *conditions, knows=(), version=""):
    """Each condition is a type, a status, a reason and a message."""
    listed = tuple(Condition(*each, observed_generation=1) for each in conditions)
    status = PeerStatus(version=version, peers=knows, conditions=listed)
    return Peer(DatedMeta(name, generation=1), spec(name, number), status)


def by_name(*peers):
    return {each.metadata.name: each for each in peers}


def cilium(**data):
    return CiliumConfig(ObjectMeta(), {key.replace("_", "-"): text for key, text in data.items()})


def release(values, status="deployed", version=CHART.version):
    return Release("sync", 3, status, f"clustermesh-sync-{version}", values)


def bare(context, *pods, **fields):
    fields.setdefault("service_cidrs", {"kubernetes": networks("10.96.0.0/16")})
    return Facts(context=context, version="v1.34.3", pod_ranges=networks(*pods), **fields)


def member(name, number, *peers, clusterset="198.18.0.0/15", **fields):
    """A cluster as `join` leaves it."""
    values = {
        "clusterName": name,
        "image": IMAGE,
        "exporter": {"clusterID": number},
        "mesh": {"enabled": True},
        "mcs": {"enabled": True, "dns": {"enabled": True}},
    }
    facts = bare(name, f"10.{number}.0.0/16", release=release(values))
    if clusterset:
        values["mcs"]["clustersetServiceCIDR"] = "clusterset"
        facts.service_cidrs["clusterset"] = networks(clusterset)
    data = IdentityData(name, str(number), f"192.0.2.{number}:2379", ca(name))
    own = {"identity": Identity(ObjectMeta(), data), "peers": by_name(peer(name, number), *peers)}
    return replace(facts, **own | fields)


def planned(*clusters, **request):
    return plan(clusters, Request(**{"image": IMAGE} | request), CHART)


def refusal(*clusters, **request):
    """The one finding with which the plan is refused."""
    with pytest.raises(MeshError) as caught:
        planned(*clusters, **request)
    (finding,) = caught.value.findings
    return finding
