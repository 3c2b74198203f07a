"""What the chart's Role for readers allows and refuses, on a real apiserver."""

import pytest

from tests.ship.commands import CHART, CommandError, Commands
from tests.support.waits import eventually

DAEMON, EXPORTER = "clustermesh-sync-7c9d5b6f48-x2k4z", "clustermesh-sync-exporter-7c9d5b6f48-x2k4z"
OTHERS = (EXPORTER, "clustermesh-sync-dns-x2k4z", "coredns-7c9d5b6f48-x2k4z")
ON = {"readerRole": {"enabled": True}}


def forwards(cluster, user, pod, verb="get"):
    """Whether the request is let through. No Pod has a Node, so it then ends with that error."""
    path = f"/api/v1/namespaces/default/pods/{pod}/portforward?ports=9890"
    body = ["-f-"] if verb == "create" else []
    with pytest.raises(CommandError, match=r"Forbidden|does not have a host assigned") as refusal:
        cluster.kubectl(verb, f"--raw={path}", *body, f"--as={user}")
    return "Forbidden" not in str(refusal.value)


@pytest.mark.servers
async def test_a_reader_reaches_only_the_daemons_pods_and_nobody_else_loses_a_right(scene):
    plane = await scene.control_plane()
    cluster = await Commands.create(scene.directory, plane.kubeconfig)
    cluster.install("default", clusterName="west", **ON)
    spec = {"serviceAccountName": "clustermesh-sync", "containers": [{"name": "a", "image": "a"}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": spec}
    cluster.apply("default", *(pod | {"metadata": {"name": name}} for name in (DAEMON, *OTHERS)))
    for user, verbs, resources in (
        ("forwarder", "get,create", "pods/portforward"),
        ("operator", "create", "pods/exec"),
        ("owner", "*", "pods/portforward"),
    ):
        cluster.kubectl("create", "role", user, f"--verb={verbs}", f"--resource={resources}")
        cluster.kubectl("create", "rolebinding", user, f"--role={user}", f"--user={user}")
    holders = ("--user=reader", "--user=operator")
    cluster.kubectl("create", "rolebinding", "readers", "--role=clustermesh-sync-reader", *holders)

    def reached(user, verb="get", pods=(DAEMON, *OTHERS)):
        return [pod for pod in pods if forwards(cluster, user, pod, verb)]

    await eventually(lambda: reached("reader"), [DAEMON], timeout=60)  # by WebSocket
    assert reached("reader", "create", (DAEMON, EXPORTER)) == [DAEMON]  # by SPDY
    assert not forwards(cluster, "stranger", DAEMON)
    for user in ("forwarder", "operator", "owner"):
        assert forwards(cluster, user, EXPORTER), user

    listed = cluster.kubectl("auth", "can-i", "--list", "--no-headers", "--as=reader")
    resources = {line.split()[0] for line in listed.splitlines() if not line.startswith(" ")}
    granted = {each for each in resources if not each.startswith("selfsubject")}
    assert granted == {"leases.coordination.k8s.io", "pods", "pods/portforward"}


def test_the_role_is_not_made_without_its_policy(offline):
    assert ("Role", "clustermesh-sync-reader") not in offline.render()
    with pytest.raises(CommandError, match=r"needs Kubernetes 1\.30"):
        offline.helm("template", CHART, "--kube-version=1.29.9", values={"clusterName": "a", **ON})
