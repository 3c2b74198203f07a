"""Finds and removes what this cluster registered in Consul, for `cleanup`, and checks access."""

from collections import defaultdict
from functools import partial

from daemon.features.consul.client import Consul, batches
from daemon.features.consul.entries import Instance, Node, node_name, write_instance, write_node
from daemon.features.consul.errors import ConsulError
from daemon.runtime.findings import Finding, counted, failure, ok
from daemon.runtime.leftovers import Leftover
from kube.cache.store import Name
from kube.mcs import is_derived_name

_HIDDEN = "Consul's ACLs hide part of the catalog from this token"


async def leftovers(consul: Consul, publisher: str, source: str | None = None) -> list[Leftover]:
    """Lists our Consul instances and nodes for cleanup, from one `source` cluster or from all."""
    nodes, filtered = await consul.nodes()
    if filtered:
        raise ConsulError(_HIDDEN, 403)
    if not nodes:
        await check_access(consul, publisher)
    found = []
    for cluster in [source] if source else sorted(nodes):
        listing = await consul.listing(cluster)
        if listing.filtered:
            raise ConsulError(_HIDDEN, 403)
        ours: defaultdict[Name, list[Instance]] = defaultdict(list)
        for id_, instance in listing.instances.items():
            if id_.publisher == publisher:
                ours[id_.origin].append(instance)
        for name, instances in sorted(ours.items()):
            remove = partial(_deregister, consul, cluster, instances)
            detail = counted(len(instances), "instance")
            shown = instances[0].registration.service if is_derived_name(name[1]) else name[1]
            found.append(Leftover("ConsulService", name[0], shown, cluster, detail, remove))
        if listing.node and publisher in listing.node.publishers:
            remove = partial(leave, consul, publisher, cluster)
            detail = "it stays if others use it"
            found.append(
                Leftover("ConsulNode", "", listing.node.node, cluster, detail, remove, last=True)
            )
    return found


async def check(consul: Consul, publisher: str, *, writes: bool) -> list[Finding]:
    """Checks that Consul answers, and that our token may read our nodes, or write if `writes`."""
    try:
        await (check_access(consul, publisher) if writes else consul.nodes())
    except ConsulError as error:
        return [
            failure("consul", "ConsulUnusable", str(error), error.fix or "check Consul's health")
        ]
    return [
        ok("consul", f"{consul.address} lets our token {'write' if writes else 'read'} our nodes")
    ]


async def check_access(consul: Consul, publisher: str) -> None:
    """Raises ConsulError unless the token may write our nodes. It changes nothing.

    A listing cannot tell: Consul hides what a token may not read, and does not always say so.
    """
    never_current = Node(node_name(publisher), modify_index=2**53).joined_by(publisher)
    try:
        await consul.transact([write_node(never_current)])
    except ConsulError as error:
        if error.code != 409:
            raise


async def leave(consul: Consul, publisher: str, cluster: str) -> None:
    """Removes this publisher's mark from the cluster's Consul node.

    The node is deleted if it is empty and no other publisher uses it.
    """
    listing = await consul.listing(cluster)
    if listing.node is None or publisher not in listing.node.publishers:
        return
    if any(id_.publisher == publisher for id_ in listing.instances):
        raise ConsulError(f"{listing.node.node} still has instances of ours", 409)
    node = listing.node.left_by(publisher)
    in_use = node.publishers or listing.instances or listing.more
    await consul.transact([write_node(node, "cas" if in_use else "delete-cas")])


async def _deregister(consul: Consul, cluster: str, instances: list[Instance]) -> None:
    for _, operations in batches((None, write_instance(cluster, old, None)) for old in instances):
        await consul.transact(operations)
