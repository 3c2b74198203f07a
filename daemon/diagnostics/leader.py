"""Finds the Pod of the replica that leads, and its debug port, from outside the cluster."""

import asyncio
import re
from dataclasses import dataclass

from daemon.diagnostics.cilium import USUAL_NAMESPACE, find_by_name
from daemon.diagnostics.no_answer import NoAnswerError, Silence
from daemon.local.exports import EXPORTER_LEASE
from daemon.runtime.identity import host_of
from kube.api.client import Client
from kube.errors import ApiError
from kube.lease import is_fresh, is_renewed
from kube.types import LEASES, PODS, Container, Lease, Pod

_FLAG, _VARIABLE = "--debug-address", "CLUSTERMESH_SYNC_DEBUG_ADDRESS"
# Longer than a leader takes between renewals.
_WATCH_FOR_RENEWAL = 3.0
_CHECK_PODS = "Check that the daemon's Pods run, and read their logs."


@dataclass(frozen=True)
class Leader:
    """The replica that holds the Lease: its name in the Lease, its Pod and its debug port."""

    identity: str
    pod: Pod
    port: int

    def __str__(self) -> str:
        return f"the leader's Pod {_where(self.pod)}"


async def find_leader(client: Client, name: str, namespace: str | None, usual_port: int) -> Leader:
    """Finds the replica that holds the Lease `name`. Raises NoAnswerError or ApiError.

    1. Find the Leases of that name, and pick the one that is held.
    2. Find the holder's Pod.
    3. Read the debug port from the Pod's arguments or variables, or else use `usual_port`.
    """
    try:
        lease = await _held_lease(client, await _leases(client, name, namespace))
    except NoAnswerError as error:
        if error.reason is Silence.NOT_INSTALLED and await _has_exporter(client, namespace):
            error.reason = Silence.EXPORTER_ONLY
        raise
    pod = await _pod_of(client, lease)
    address = next((a for c in pod.spec.containers if (a := _debug_address(c)) is not None), None)
    if address == "":
        message = f"the leader's Pod {_where(pod)} has an empty {_FLAG}, which turns its API off"
        raise NoAnswerError(message, final=True)
    port = re.search(r":([0-9]{1,5})$", address or "")
    return Leader(lease.spec.holder_identity, pod, int(port[1]) if port else usual_port)


def forbidden(right: str, namespace: str) -> NoAnswerError:
    return NoAnswerError(
        f"you may not {right} in namespace {namespace}. To ask the leader, you need get on "
        "leases and pods, and get and create on pods/portforward, in the daemon's namespace.",
        final=True,
    )


async def _leases(client: Client, name: str, namespace: str | None) -> list[Lease]:
    """Finds the Leases of that name, in `namespace` if one is given.

    Otherwise it searches all namespaces, since a context seldom names the daemon's. If that is
    forbidden, it tries the context's namespace and kube-system.
    """
    found = None if namespace else await find_by_name(client, LEASES, name)
    where = "any namespace"
    if found is None:
        found, refused = [], []
        likely = [namespace] if namespace else {client.credentials.namespace, USUAL_NAMESPACE}
        for each in sorted(likely):
            try:
                found += filter(None, [await client.get(LEASES, each, name)])
            except ApiError as error:
                if error.code != 403:
                    raise
                refused.append(each)
        if refused and not found:
            hint = "" if namespace else " (--lease-namespace names another)"
            raise forbidden("get leases", " or ".join(refused) + hint)
        where = f"namespace {' or '.join(sorted(likely))}"
    if not found:
        raise NoAnswerError(
            f"there is no Lease {name} in {where} of {client.credentials.server}. Check "
            "--lease-name and --lease-namespace, and that the daemon is installed there. A dry "
            "run, or a daemon with --no-leader-election, takes no Lease: run this in its Pod.",
            reason=Silence.NOT_INSTALLED,
        )
    return found


async def _has_exporter(client: Client, namespace: str | None) -> bool:
    try:
        return bool(await _leases(client, EXPORTER_LEASE, namespace))
    except NoAnswerError:
        return False


async def _held_lease(client: Client, leases: list[Lease]) -> Lease:
    claimed = [lease for lease in leases if lease.spec.holder_identity]
    held = [lease for lease in claimed if is_fresh(lease)]
    if not held:
        renewed = await asyncio.gather(
            *(is_renewed(client, lease, _WATCH_FOR_RENEWAL) for lease in claimed)
        )
        held = [lease for lease, alive in zip(claimed, renewed, strict=True) if alive]
    held = [e for e in held if e.metadata.namespace == client.credentials.namespace] or held
    if len(held) > 1:
        names = " and ".join(map(_where, held))
        message = f"the Leases {names} each have a leader: choose one with --lease-namespace"
        raise NoAnswerError(message, final=True)
    if held:
        return held[0]
    last = max(leases, key=lambda lease: lease.spec.renew_time or "")
    holder, renewed_at = last.spec.holder_identity, last.spec.renew_time
    since = f", last renewed at {renewed_at[:19]}Z" if renewed_at else ""
    state = f"of {holder} has expired" if holder else "has no holder"
    message = f"no replica leads: the Lease {_where(last)} {state}{since}. {_CHECK_PODS}"
    raise NoAnswerError(message, reason=Silence.DOWN)


async def _pod_of(client: Client, lease: Lease) -> Pod:
    namespace, holder = lease.metadata.namespace, lease.spec.holder_identity
    try:
        if pod := await client.get(PODS, namespace, host_of(holder)):
            return pod
    except ApiError as error:
        raise forbidden("get pods", namespace) if error.code == 403 else error from None
    # With --lease-namespace, the daemon's Lease may be in another namespace than its Pod.
    elsewhere = await find_by_name(client, PODS, host_of(holder)) or []
    if len(elsewhere) == 1:
        return elsewhere[0]
    raise NoAnswerError(
        f"the Lease {_where(lease)} is held by {holder}, but there is no Pod {host_of(holder)}. "
        "If it was just deleted, try again. If the daemon runs outside the cluster or with "
        f"hostNetwork, run this on its host, or give {_FLAG}, without --kubeconfig and --context."
    )


def _debug_address(container: Container) -> str | None:
    """The --debug-address in the container's arguments or variables, or None."""
    words = [*container.command, *container.args]
    given = [each.value for each in container.env if each.name == _VARIABLE and each.value]
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word == _FLAG:
            given.append(following)
        elif word.startswith(f"{_FLAG}="):
            given.append(word.partition("=")[2])
    return given[-1] if given else None


def _where(obj: Lease | Pod) -> str:
    return f"{obj.metadata.namespace}/{obj.metadata.name}"
