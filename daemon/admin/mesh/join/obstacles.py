"""Says what `join` is still waiting for in one cluster, with the cause and a fix. No I/O.

A warning may pass by itself. An error will not, so `join` does not wait out its timeout for one.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from daemon.admin.mesh.join.facts import Untyped, lookup
from daemon.admin.mesh.join.members import current, holds
from daemon.admin.mesh.join.plan import Step
from daemon.local.mesh.peer import (
    ACCEPTED,
    CONNECTED,
    MESH_SERVICE,
    MUTUAL,
    Identity,
    Peer,
    PeerSpec,
)
from daemon.runtime.findings import Finding, failure, warning

_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_COMPONENT = "app.kubernetes.io/component"


def of_pods(step: Step, deployments: Sequence[Untyped], pods: Sequence[Untyped]) -> list[Finding]:
    """What keeps each of the chart's Deployments from running its present template."""
    found = []
    for deployment in deployments:
        if _is_rolling_out(deployment):
            component = deployment.spec["template"]["metadata"]["labels"].get(_COMPONENT)
            own = [pod for pod in pods if pod.metadata.labels.get(_COMPONENT) == component]
            found.append(next(_causes(step, deployment, own)))
    return found


def of_identity(step: Step, identity: Identity | None, spec: PeerSpec) -> Finding | None:
    """Why the cluster's Peer cannot be written yet. `spec` is what the identity gives."""
    context, namespace = step.facts.context, step.facts.namespace
    name = identity.data.name if identity else ""
    if (name, spec.cluster_id) != (step.name, step.spec.cluster_id) or not spec.ca:
        fix = f"See why:\n  kubectl -n {namespace} logs deployment/clustermesh-sync-exporter"
        return warning(context, "NoIdentity", "its exporter has not published its CA and ID", fix)
    if not spec.endpoints:
        fix = (
            "If the cluster has no load balancers, run this again with --service-type NodePort. "
            "Otherwise the Service's events may say why:"
            f"\n  kubectl -n {namespace} describe service {MESH_SERVICE}"
        )
        return warning(context, "NoAddress", f"the Service {MESH_SERVICE} has no address", fix)
    return None


def of_peers(step: Step, peers: Mapping[str, Peer], names: Sequence[str]) -> Iterator[Finding]:
    """Each of the named Peers that the cluster does not read yet."""
    context, namespace = step.facts.context, step.facts.namespace
    for name in names:
        peer = peers.get(name)
        accepted = current(peer, ACCEPTED) if peer else None
        connected = current(peer, CONNECTED) if peer else None
        if accepted and accepted.status == "False":
            why, fix = _split(accepted.message)
            yield failure(context, accepted.reason, f"it refuses the Peer {name}: {why}", fix)
        elif not (peer and connected):
            fix = f"See why:\n  kubectl -n {namespace} logs deployment/clustermesh-sync"
            yield warning(context, "NoStatus", f"its daemon has not reported on {name}", fix)
        elif connected.status != "True":
            why, fix = _split(connected.message)
            fix = fix or "See more:\n  clustermesh-sync status"
            yield warning(context, connected.reason, f"it does not read {name}: {why}", fix)
        elif not holds(peer, MUTUAL):
            fix = f"See why:\n  kubectl describe peer {name}"
            yield warning(context, MUTUAL, f"it has not heard that {name} reads it", fix)


def _split(message: str) -> tuple[str, str]:
    """A condition's message has the cause on its first line, and then the fix."""
    why, _, fix = message.partition(".\n")
    return why, fix


def _is_rolling_out(deployment: Untyped) -> bool:
    """Whether Kubernetes reports that old Pods are still to be replaced, or that none is ready."""
    status, wanted = deployment.status, deployment.spec.get("replicas", 1)
    return "observedGeneration" in status and (
        status["observedGeneration"] < deployment.metadata.generation
        or status.get("updatedReplicas", 0) < wanted
        # Those beyond the updated ones are old, so they do not show that the template works.
        or status.get("availableReplicas", 0) <= status.get("replicas", 0) - max(wanted, 1)
    )


def _causes(step: Step, deployment: Untyped, pods: Sequence[Untyped]) -> Iterator[Finding]:
    """The likely causes, the most telling first. There is always one."""
    context, namespace, name = step.facts.context, step.facts.namespace, deployment.metadata.name
    images = _images(deployment.spec["template"]["spec"])
    for pod in pods:
        describe = f"\n  kubectl -n {namespace} describe pod {pod.metadata.name}"
        statuses = (
            pod.status.get(f"{kind}Statuses", ()) for kind in ("initContainer", "container")
        )
        for status in (each for listed in statuses for each in listed):
            container, reason = status["name"], lookup(status, "state.waiting.reason")
            # A Pod with another image is from before this run, and is about to be replaced.
            image = _images(pod.spec).get(container, "")
            if reason in _NO_IMAGE and image.endswith(images.get(container, "")):
                flag = "--etcd-image" if container == "etcd" else "--image"
                fix = (
                    f"Run this again with an {flag} that its nodes can pull. A private registry "
                    f"needs the chart's image.pullSecrets. The Pod's events say more:{describe}"
                )
                yield failure(context, "NoImage", f"it cannot pull {image}", fix)
            elif reason == "CrashLoopBackOff":
                fix = (
                    f"See why:\n  kubectl -n {namespace} logs {pod.metadata.name} -c {container} -p"
                )
                yield warning(context, reason, f"a Pod of {name} keeps failing", fix)
        if why := _message(pod, "PodScheduled", "False"):
            fix = f"Give it a node with room, or set the chart's tolerations:{describe}"
            yield warning(context, "Unschedulable", f"a Pod of {name} has no node: {why}", fix)
    if why := _message(deployment, "ReplicaFailure", "True"):
        fix = "Change that quota or policy, or the chart's values to suit it."
        yield warning(context, "NoPods", f"the Pods of {name} are refused: {why}", fix)
    fix = (
        "See why:\n"
        f"  kubectl -n {namespace} describe pods -l app.kubernetes.io/name=clustermesh-sync"
    )
    yield warning(context, "NotReady", f"the Pods of {name} are not ready", fix)


def _images(spec: Mapping[str, Any]) -> dict[str, str]:
    containers = (*spec.get("initContainers", ()), *spec.get("containers", ()))
    return {each["name"]: each.get("image", "") for each in containers}


def _message(obj: Untyped, condition: str, status: str) -> str:
    listed = obj.status.get("conditions", ())
    found = (each for each in listed if (each["type"], each["status"]) == (condition, status))
    return next((str(each.get("message", "")) for each in found), "")
