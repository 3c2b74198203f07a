"""Quotas and admission policies that make the apiserver refuse writes.

The apiserver enforces either only a moment after it has stored it, so each helper here returns once
a dry run is refused.
"""

from contextlib import asynccontextmanager

from kube.errors import ApiError
from lab.clients.api import collection, path_of
from tests.support.waits import eventually

SERVICE = {"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 1}]}}
SLICE = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4"}
_COUNTED_AS = {"Service": "services", "EndpointSlice": "count/endpointslices.discovery.k8s.io"}


def trial(obj, namespace="", name="trial"):
    """The object with a name, ready for a dry run."""
    return obj | {"metadata": {"namespace": namespace, "name": name}}


async def _until_refused(api, method, obj, saying):
    """Waits until the apiserver refuses a dry run of this write, with that text."""
    __tracebackhide__ = True
    kind = collection(obj["apiVersion"], obj["kind"], obj["metadata"].get("namespace"))
    path = kind if method == "POST" else path_of(obj)
    body = {"POST": obj, "PATCH": {}, "DELETE": None}[method]
    content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"

    async def is_refused():
        try:
            await api.request(method, f"{path}?dryRun=All", body, content_type)
        except ApiError as error:
            if saying not in str(error):
                raise
            return True
        return False

    await eventually(is_refused)


async def full_quota(api, namespace, example, count=0):
    """Makes a quota named `full`, whose `count` objects of the example's kind are all used.

    No controller manager runs, so this writes the quota's status too.
    """
    hard = {_COUNTED_AS[example["kind"]]: str(count)}
    quota = trial({"apiVersion": "v1", "kind": "ResourceQuota"}, namespace, "full")
    await api.apply(quota | {"spec": {"hard": hard}, "status": {"hard": hard, "used": hard}})
    await _until_refused(api, "POST", trial(example, namespace), "exceeded quota")
    return quota


@asynccontextmanager
async def refusing(api, method, example, *, operations=(), unless="false", message="frozen"):
    """Within the block, a policy refuses this write of the example, and others like it.

    Those are the writes of its kind, in its namespace, for which the CEL expression `unless` is
    false. `operations` is for refusing more than the one that `method` stands for.
    """
    namespace = example["metadata"].get("namespace")
    operation = {"POST": "CREATE", "PATCH": "UPDATE", "DELETE": "DELETE"}[method]
    rule = {
        "apiGroups": [example["apiVersion"].rpartition("/")[0]],
        "apiVersions": ["*"],
        "operations": list(operations or [operation]),
        "resources": [collection(example["apiVersion"], example["kind"]).rpartition("/")[2]],
    }
    match = {"resourceRules": [rule]}
    if namespace:
        match["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    name = namespace or example["kind"].lower()
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    policy = {
        "matchConstraints": match,
        "validations": [{"expression": unless, "message": message}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    created = [
        await api.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": policy}),
        await api.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding}),
    ]
    try:
        await _until_refused(api, method, example, f"ValidatingAdmissionPolicy '{name}'")
        yield
    finally:
        for each in created:
            await api.delete(each)


def refused_slices(namespace, message="slices are frozen"):
    """Within the block, the apiserver refuses to create or update the namespace's slices."""
    example, operations = trial(SLICE, namespace.name), ["CREATE", "UPDATE"]
    return refusing(namespace.api, "POST", example, operations=operations, message=message)
