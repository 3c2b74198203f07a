"""Finds the objects that the daemon wrote, checks that they are unused, and removes them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from clustermesh.peers.config_dir import ConfigDir
from daemon.diagnostics.cilium import (
    SYNC_KEY,
    TURN_OFF_CILIUM_SYNC,
    find_by_name,
    read_cilium_config,
)
from daemon.diagnostics.doctor.access import denied
from daemon.diagnostics.installation import Installation
from daemon.diagnostics.known_peers import has_peer_object, has_status_from
from daemon.runtime.feature import Feature, FeatureError, Permission
from daemon.runtime.leftovers import Leftover, of_object
from kube.api.client import Client
from kube.errors import ApiError
from kube.lease import is_fresh, is_renewed
from kube.types import LEASES, Lease

# Longer than a leader takes between renewals.
_WATCH_FOR_RENEWAL = 3.0
_WORKERS = 16

K = TypeVar("K")


class InUseError(Exception):
    """The slices are, or may be, in use by a writer that must stop first."""


async def find(features: Sequence[Feature], cluster: str | None) -> list[Leftover]:
    """Lists what the features wrote for one remote cluster, or for all if `cluster` is None."""
    return [each for f in features if f.leftovers for each in await f.leftovers(cluster)]


async def remove(leftovers: Sequence[Leftover]) -> dict[Leftover, str]:
    """Removes the leftovers, those marked `last` after the others.

    Returns each one that was tried, with its error message, or "" if it was removed.
    """
    results: dict[Leftover, str] = {}
    for last in (False, True):
        results |= await attempt({each: each.remove for each in leftovers if each.last == last})
    return results


async def attempt(writes: Mapping[K, Callable[[], Awaitable[object]]]) -> dict[K, str]:
    """Runs the writes concurrently, and carries on after one that the server refuses.

    Returns the key of each write that was tried, with its error message, or "" if it succeeded.
    """
    results: dict[K, str] = {}
    pending = iter(writes.items())

    async def work() -> None:
        for key, write in pending:
            try:
                await write()
                results[key] = ""
            except (ApiError, FeatureError) as error:
                changed = error.code == 409
                results[key] = "it changed after it was listed" if changed else str(error)
                if not error.code:  # no answer: each further write would only time out too
                    return

    await asyncio.gather(*(work() for _ in range(_WORKERS)))
    return results


async def idle_lease(client: Client, lease: Lease) -> list[Leftover]:
    """Returns the unheld Lease as something to remove, or [] if RBAC forbids deleting it.

    The daemon's own role may not delete the Lease, and leaving it does no harm.
    """
    meta = lease.metadata
    delete = Permission("coordination.k8s.io", "leases", ("delete",), meta.name, meta.namespace)
    return (
        [] if await denied(client, [delete]) else [of_object(client, LEASES, lease, "", "not held")]
    )


async def check_unused(client: Client, options: Installation) -> list[Lease]:
    """Raises InUseError if a daemon leads or Cilium's sync is on, or if we cannot tell.

    Otherwise it returns our Leases, which nobody holds.
    """
    try:
        leases = await _leases(client, options)
        holder = await _holder(client, leases)
        config = await read_cilium_config(client, options.cilium_namespace)
    except ApiError as error:
        if error.code != 403:
            raise
        raise InUseError(
            f"cannot tell whether the slices are in use ({error}): run this as a user who may "
            "read our Lease and cilium-config, or set --lease-namespace and --cilium-namespace"
        ) from error
    if holder:
        raise InUseError(
            f"{holder}, so the slices are in use: stop clustermesh-sync first, "
            "or pass --cluster NAME to remove one departed cluster's slices"
        )
    if config and config.syncs:
        raise InUseError(
            f"Cilium's own sync is on ({SYNC_KEY} in {config.where}), so the slices are now "
            f"Cilium's and in use: leave them, or first {TURN_OFF_CILIUM_SYNC}"
        )
    if config is None and options.cilium_namespace:
        raise InUseError(
            f"cannot tell whether Cilium's own sync is on: namespace {options.cilium_namespace} "
            "has no cilium-config; correct --cilium-namespace, or leave it out"
        )
    return leases


async def check_stopped(client: Client, options: Installation) -> None:
    """Raises InUseError unless our Lease is known to be free."""
    try:
        holder = await _holder(client, await _leases(client, options))
    except ApiError as error:
        if error.code != 403:
            raise
        raise InUseError(
            f"cannot tell whether clustermesh-sync is running ({error}): run this as a user who "
            "may read our Lease, or set --lease-namespace"
        ) from error
    if holder:
        raise InUseError(
            f"{holder}, which would undo this: stop clustermesh-sync, and wait for its pods to go"
        )


async def check_departed(client: Client, options: Installation, cluster: str) -> str | None:
    """Raises InUseError if the cluster is still a peer. Returns a warning if it may be one."""
    if await has_peer_object(client, cluster):
        raise InUseError(
            f"{cluster} still has a Peer, so its slices would be written again: remove both with "
            f"`clustermesh-sync leave {cluster}`, or keep them out with `clustermesh-sync block "
            f"{cluster}`"
        )
    peers = ConfigDir(options.clustermesh_config, options.cluster_name or "").list_peers().peers
    why = f"still has a file in {options.clustermesh_config}" if cluster in peers else ""
    if not peers:
        try:
            await check_unused(client, options)
        except InUseError:
            if not await has_status_from(client, cluster):
                return (
                    f"a sync may be running: if {cluster} is still in its config directory, its "
                    "slices will be written again whenever it can be reached"
                )
            why = "is still a peer, as its Services' status objects show"
    if why:
        raise InUseError(
            f"{cluster} {why}, so its slices would be written again: to remove them and keep "
            f"them out, run `clustermesh-sync block {cluster}`"
        )
    return None


async def _leases(client: Client, options: Installation) -> list[Lease]:
    """Finds our Leases, in all namespaces unless --lease-namespace names one.

    The kubeconfig's default namespace is seldom the daemon's.
    """
    name = options.lease_name
    if (
        not options.lease_namespace
        and (found := await find_by_name(client, LEASES, name)) is not None
    ):
        return found
    lease = await client.get(LEASES, options.lease_namespace or client.credentials.namespace, name)
    if lease is None and not options.lease_namespace:
        raise ApiError("we may not search all namespaces for the Lease", 403)
    return [lease] if lease else []


async def _holder(client: Client, leases: list[Lease]) -> str | None:
    """Says who holds one of the Leases, for an error message. None if all are free."""
    for lease in leases:
        meta, holder = lease.metadata, lease.spec.holder_identity
        # A Lease that was just released is about to be taken, if there is a standby.
        if (holder and is_fresh(lease)) or await is_renewed(client, lease, _WATCH_FOR_RENEWAL):
            return f"the Lease {meta.namespace}/{meta.name} is held by {holder or 'a new leader'}"
    return None
