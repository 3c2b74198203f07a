"""What the built-in roles `view`, `edit` and `admin` may do with our objects."""

import json

import pytest

from tests.ship.commands import EXPORTER, Commands
from tests.support.waits import eventually

pytestmark = pytest.mark.servers

MCS, OURS = "multicluster.x-k8s.io", "clustermesh-sync.dev"
READ, WRITE = ("get", "list", "watch"), ("create", "update", "patch", "delete", "deletecollection")


def rights(resource, verbs):
    return {(resource, verb) for verb in verbs}


def allowed(cluster, user):
    """The user's rights in our two API groups, in the namespace `default`."""
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
    asked = json.dumps(review | {"spec": {"namespace": "default"}})
    answer = cluster.kubectl(
        "create", "-f-", "--validate=false", "-o=json", f"--as={user}", stdin=asked
    )
    return {
        (resource, verb)
        for rule in json.loads(answer)["status"]["resourceRules"]
        if {MCS, OURS} & set(rule["apiGroups"])
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


async def test_a_team_may_export_and_read_but_not_write_imports_or_policies(scene):
    plane = await scene.control_plane(controllers=["clusterrole-aggregation-controller"])
    cluster = await Commands.create(scene.directory, plane.kubeconfig)
    roles = ("view", "edit", "admin")
    for role in roles:
        cluster.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")

    statuses = rights("servicesyncstatuses", READ)
    reading = rights("serviceexports", READ) | rights("serviceimports", READ)
    editing = reading | rights("serviceexports", WRITE)
    mcs = {"mcs": {"enabled": True}}
    for values, viewer, editor in (
        (mcs, statuses | reading, statuses | editing),
        (mcs | {"mode": "exporter", "exporter": EXPORTER}, reading, editing),
        ({}, statuses, statuses),
    ):
        cluster.install("default", clusterName="west", **values)
        await eventually(
            lambda: [allowed(cluster, role) for role in roles], [viewer, editor, editor], timeout=30
        )
