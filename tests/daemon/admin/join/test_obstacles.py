"""What `join` says that it waits for."""

import pytest
from msgspec.structs import replace

from daemon.admin.mesh.join import obstacles
from daemon.admin.mesh.join.facts import Untyped
from daemon.features.peers.conditions import status_of
from daemon.imports.health import PodNetwork
from daemon.local.mesh.admission import Refused
from daemon.runtime.findings import Severity
from kube.types import ObjectMeta
from tests.daemon.admin.join.planning import by_name, member, peer, planned

(STEP,) = planned(member("east", 1)).steps
LABELS = {"app.kubernetes.io/component": "exporter"}


def containers(image):
    etcd = {"name": "etcd", "image": "etcd:3"}
    return {"initContainers": [etcd], "containers": [{"name": "exporter", "image": image}]}


def deployment(**status):
    spec = {"replicas": 2, "template": {"metadata": {"labels": LABELS}, "spec": containers("new")}}
    usual = {"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2}
    return Untyped(ObjectMeta("exporter", generation=1), spec, usual | status)


def pod(container, reason, image="new"):
    key = "initContainerStatuses" if container == "etcd" else "containerStatuses"
    status = {key: [{"name": container, "state": {"waiting": {"reason": reason}}}]}
    return Untyped(ObjectMeta("pod", labels=LABELS), containers(image), status)


@pytest.mark.parametrize(("container", "flag"), [("etcd", "--etcd-image"), ("exporter", "--image")])
def test_an_image_that_cannot_be_pulled_names_its_flag(container, flag):
    (found,) = obstacles.of_pods(STEP, [deployment()], [pod(container, "ImagePullBackOff")])
    assert found.severity is Severity.ERROR
    assert f" {flag} " in found.fix


def test_a_pod_with_the_former_image_is_no_error():
    (found,) = obstacles.of_pods(STEP, [deployment()], [pod("exporter", "ErrImagePull", "old")])
    assert (found.severity, found.reason) == (Severity.WARNING, "NotReady")


@pytest.mark.parametrize(
    ("status", "waits"),
    [
        ({"availableReplicas": 1}, False),
        ({"availableReplicas": 2, "replicas": 3}, False),
        ({"availableReplicas": 1, "replicas": 3}, True),
        ({"availableReplicas": 2, "replicas": 3, "updatedReplicas": 1}, True),
        ({"availableReplicas": 2, "observedGeneration": 0}, True),
    ],
)
def test_it_waits_until_a_new_pod_is_ready(status, waits):
    assert bool(obstacles.of_pods(STEP, [deployment(**status)], [])) is waits


def test_refused_pods_give_the_apiservers_reason():
    refused = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}
    (found,) = obstacles.of_pods(STEP, [deployment(updatedReplicas=0, conditions=[refused])], [])
    assert "exceeded quota" in found.message


def test_a_peer_that_is_not_read_gives_the_daemons_cause_and_fix():
    west = peer("west", 2, ("Connected", "False", "PortClosed", "192.0.2.2 refuses.\nOpen it."))
    (found,) = obstacles.of_peers(STEP, by_name(west), ["west"])
    assert (found.message, found.fix) == ("it does not read west: 192.0.2.2 refuses", "Open it.")


def test_a_refusal_is_split_as_the_daemon_writes_it():
    west, verdict = peer("west", 2), Refused("InvalidCA", "it is damaged", "Copy it. Run:\n  join")
    west = replace(west, status=status_of(west, verdict, None, "east", PodNetwork()))
    (found,) = obstacles.of_peers(STEP, by_name(west), ["west"])
    assert (found.message, found.fix) == ("it refuses the Peer west: it is damaged", verdict.fix)
