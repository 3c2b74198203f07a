"""Writes each cluster's Peer to all once it is known, and waits until they read each other."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from daemon.admin.mesh.clusters import Cluster, MeshError, Progress, in_each
from daemon.admin.mesh.join import obstacles
from daemon.admin.mesh.join.facts import Untyped
from daemon.admin.mesh.join.plan import Plan, Step
from daemon.admin.mesh.peers import apply_peer, read_identity, read_peers, spec_of
from daemon.local.mesh.peer import MUTUAL, PeerSpec
from daemon.runtime.findings import Finding, Severity, some
from kube.types import Resource

_DEPLOYMENTS = Resource("apps/v1", "deployments", Untyped)
_PODS = Resource("v1", "pods", Untyped)
_OURS = "app.kubernetes.io/name=clustermesh-sync"

_POLL_PERIOD = 0.5
# An obstacle is shown once it has lasted this long, since most pass at once.
_SHOW_AFTER = 3.0
# An error ends the wait after this long. A first pull that fails is retried within it.
_GIVE_UP_AFTER = 30.0


async def connect(
    clusters: Sequence[Cluster], plan: Plan, timeout: float, progress: Progress
) -> dict[str, PeerSpec]:
    """Returns each cluster's Peer, by name. Raises MeshError with what it last waited for."""
    clock, pairs = asyncio.get_running_loop().time, list(zip(clusters, plan.steps, strict=True))
    deadline, since, shown = clock() + timeout, dict[Finding, float](), set[Finding]()
    while True:
        specs: dict[str, PeerSpec] = {}
        try:
            found = await in_each((each, _observe(each, step, specs)) for each, step in pairs)
            found += await in_each(
                (each, _write_peers(each, step, specs, progress)) for each, step in pairs
            )
            waiting = [each for listed in found for each in listed]
        except MeshError as error:  # an apiserver may be away for a moment
            waiting = list(error.findings)
        if not waiting:
            return specs
        # That a peer does not read us is only a symptom, while there is anything else.
        waiting = [each for each in waiting if each.reason != MUTUAL] or waiting
        now = clock()
        since = {each: since.get(each, now) for each in waiting}
        errors = [each for each in waiting if each.severity is Severity.ERROR]
        if now >= deadline or any(now >= since[each] + _GIVE_UP_AFTER for each in errors):
            raise MeshError(*(replace(each, severity=Severity.ERROR) for each in errors or waiting))
        for each in waiting:
            if each not in shown and now >= since[each] + _SHOW_AFTER:
                shown.add(each)
                progress(each.subject, f"waiting: {each.message}")
        await asyncio.sleep(_POLL_PERIOD)


async def _observe(cluster: Cluster, step: Step, specs: dict[str, PeerSpec]) -> list[Finding]:
    """Adds the cluster's Peer to `specs` if it is complete. Returns what its Pods wait for."""
    client, namespace = cluster.client, step.facts.namespace
    deployments, _ = await client.list_all(_DEPLOYMENTS, namespace, _OURS)
    pods, _ = await client.list_all(_PODS, namespace, _OURS)
    identity = await read_identity(cluster.client, namespace)
    spec = spec_of(identity, step.spec.pod_cidrs)
    if (incomplete := obstacles.of_identity(step, identity, spec)) is None:
        specs[step.name] = spec
    return obstacles.of_pods(step, deployments, pods) or ([incomplete] if incomplete else [])


async def _write_peers(
    cluster: Cluster, step: Step, specs: dict[str, PeerSpec], progress: Progress
) -> list[Finding]:
    """Writes the Peers that differ. Returns those that the cluster does not read yet."""
    peers = await read_peers(cluster)
    # The copies go first: once the others are there, a later run would no longer plan them.
    wanted = {name: spec for name, spec in step.copies.items() if name not in peers}
    wanted |= dict(sorted(specs.items()))
    written = [
        name
        for name, spec in wanted.items()
        if (name not in peers or peers[name].spec != spec) and await apply_peer(cluster, name, spec)
    ]
    if written:
        progress(cluster.context, f"wrote the Peer{'s' * (len(written) > 1)} {some(written, 10)}")
        peers = await read_peers(cluster)
    return list(obstacles.of_peers(step, peers, sorted(specs.keys() - {step.name})))
