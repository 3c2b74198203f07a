"""Takes the steps of `rotation`, and keeps the identity ConfigMap current.

Every replica runs this, with no leader. Each write has a resourceVersion precondition, so of two
replicas that take the same step one fails, and then reads what the other wrote.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial

import structlog
from msgspec.structs import replace

from clustermesh.peers.authority import fingerprint, new_authority
from daemon.features.authority.rotation import Facts, Phase, phase_of, step, waiting_for
from daemon.local.mesh.ca_secret import ENTRIES, Keys, Secret, encode_keys
from daemon.local.mesh.credentials import LocalAuthority
from daemon.local.mesh.peer import CA_SECRET, IDENTITIES, IDENTITY, ROTATE_ANNOTATION, Identity
from daemon.local.mesh.peer_cache import PeerCache
from daemon.runtime.caches import Caches
from daemon.runtime.controller import Controller
from daemon.runtime.findings import RUN_DOCTOR, Finding, failure, some, warning
from kube.errors import ApiError

_SUBJECT = "this cluster's CA"
_STEP, _PUBLISH = "ca", "identity"  # two keys, so that a refused write holds back only itself
_LOGGED = {
    Phase.STEADY: "stored the CA that alone signs for this cluster",
    Phase.OFFERED: "added a new CA, which will sign once every peer trusts it",
    Phase.RETIRING: "the new CA signs now",
}

log = structlog.get_logger()


class AuthorityController:
    """`overlap` is how long, in seconds, the old CA stays published after it stops signing."""

    def __init__(
        self,
        caches: Caches,
        authority: LocalAuthority,
        peers: PeerCache,
        endpoints: Callable[[], Sequence[str] | None],
        cluster_id: int,
        ca_lifetime: float,
        overlap: float,
    ) -> None:
        self._authority = authority
        self._peers = peers
        self._endpoints = endpoints
        self._cluster_id = cluster_id
        self._overlap = overlap
        self._new_ca = partial(new_authority, authority.cluster, timedelta(seconds=ca_lifetime))
        self._namespace = authority.namespace
        self._identities = caches.get(IDENTITIES, namespace=self._namespace, name=IDENTITY)
        self._keys_changed_at = 0.0
        self._logged: list[Finding] = []
        authority.listeners.append(self._keys_changed)
        both = _STEP, _PUBLISH
        self.controller = Controller("authority", self._reconcile, lambda: both, leader_only=False)
        for cache in authority.cache, self._identities:
            self.controller.watch(cache.handlers, lambda *_: both)
            self.controller.watch(cache.state_listeners, lambda: both)
        self.controller.watch(peers.cache, lambda _: [_STEP])
        self.controller.watch(peers.listeners, lambda: [_STEP])

    def publish_soon(self) -> None:
        self.controller.add(_PUBLISH)

    def waiting_for(self) -> list[str]:
        return waiting_for(self._authority.keys, self._trusts())

    def problems(self) -> Iterator[Finding]:
        yield from self._blockers() or self._authority.problems()
        if self._identities.failing:
            message = f"cannot read the ConfigMap {IDENTITY}: {self._identities.error}"
            yield failure(_SUBJECT, "IdentityUnreadable", message, f"Check the role:{RUN_DOCTOR}")
        for error in self.controller.errors.values():
            yield failure(_SUBJECT, "CAWriteFailed", str(error), f"Check the role:{RUN_DOCTOR}")
        if waiting := self.waiting_for():
            message = f"the old CA still signs, as the new one is not trusted by {some(waiting)}"
            fix = "Run `clustermesh-sync rotate` again. It says what each of them needs."
            yield warning(_SUBJECT, "RotationWaiting", message, fix)

    def _keys_changed(self) -> None:
        self._keys_changed_at = asyncio.get_running_loop().time()

    async def _reconcile(self, key: str) -> None:
        if not (self._authority.cache.synced.is_set() and self._identities.synced.is_set()):
            return
        self._log_blockers()
        if (identity := self._identities.get(self._namespace, IDENTITY)) is None:
            return
        try:
            await (self._step(identity) if key == _STEP else self._publish(identity))
        except ApiError as error:
            if not error.outdated:
                raise
            # The other replica was first. Reading its write queues the keys again.
            await self._authority.cache.refresh(self._namespace, CA_SECRET)
            await self._identities.refresh(self._namespace, IDENTITY)

    async def _step(self, identity: Identity) -> None:
        keys, fault = self._authority.keys, self._authority.fault
        if (secret := self._authority.cache.get(self._namespace, CA_SECRET)) is None:
            return
        if keys and fault and identity.data.ca != keys.bundle:
            return  # our copy of a damaged Secret may be older than what peers were given
        left = self._keys_changed_at + self._overlap - asyncio.get_running_loop().time()
        if phase_of(keys) is Phase.RETIRING and left > 0:
            self.controller.add_after(_STEP, left)
        facts = Facts(
            may_create=self._is_empty() and not identity.data.ca,
            requested=identity.metadata.annotations.get(ROTATE_ANNOTATION, ""),
            trusts=self._trusts() if self._peers.complete else None,
            overlap_ended=left <= 0,
            expired=self._authority.has_expired,
        )
        if wanted := step(keys, facts, self._new_ca):
            await self._store(secret, wanted)
            log.info(_LOGGED[phase_of(wanted)], signing=fingerprint(wanted.signing.certificate))

    async def _store(self, secret: Secret, keys: Keys) -> None:
        others = {entry: value for entry, value in secret.data.items() if entry not in ENTRIES}
        wanted = replace(secret, data=others | encode_keys(keys))
        try:
            await self._authority.cache.patch(secret, wanted)
        except ApiError as error:
            # The apiserver or a webhook may quote the request, so its message is left out.
            cause = f"HTTP {error.code} {error.reason}".strip() if error.code else "no answer"
            message = f"cannot patch the Secret {self._namespace}/{CA_SECRET}: {cause}"
            raise ApiError(message, error.code, error.reason) from None

    async def _publish(self, identity: Identity) -> None:
        if self._wanted(identity) != identity:
            # Our watch of the Secret may lag, and we would undo what the other replica published.
            await self._authority.cache.refresh(self._namespace, CA_SECRET)
        if (wanted := self._wanted(identity)) != identity:
            await self._identities.patch(identity, wanted)

    def _wanted(self, identity: Identity) -> Identity:
        data = replace(identity.data, name=self._authority.cluster)
        data = replace(data, cluster_id=str(self._cluster_id))
        if (endpoints := self._endpoints()) is not None:
            data = replace(data, endpoints=",".join(endpoints))
        if (keys := self._authority.keys) and not (self._authority.fault and data.ca):
            data = replace(data, ca=keys.bundle, signing=fingerprint(keys.signing.certificate))
        return replace(identity, data=data)

    def _trusts(self) -> dict[str, tuple[str, ...]]:
        found = {name: self._peers.cache.get("", name) for name in self._peers.accepted}
        return {name: peer.status.trusts if peer else () for name, peer in found.items()}

    def _is_empty(self) -> bool:
        fault = self._authority.fault
        return fault is not None and fault.reason == "CAEmpty"

    def _blockers(self) -> list[Finding]:
        """Why no CA can be made or published until a person acts."""
        identity, namespace = self._identities.get(self._namespace, IDENTITY), self._namespace
        if identity is None and self._identities.synced.is_set():
            message = f"the ConfigMap {namespace}/{IDENTITY} does not exist"
            fix = "Upgrade the chart with mesh.enabled, which makes it."
            return [failure(_SUBJECT, "IdentityMissing", message, fix)]
        if identity and identity.data.ca and self._is_empty() and not self._authority.keys:
            message = (
                f"the Secret {namespace}/{CA_SECRET} has lost the CA that peers trust, "
                "and no new one is made unasked"
            )
            fix = (
                "Restore the Secret from a backup. Without one, have a new CA made, and then run "
                "`clustermesh-sync join` again with every member:\n"
                f"  kubectl -n {namespace} patch configmap {IDENTITY} -p '{{\"data\":null}}'"
            )
            return [failure(_SUBJECT, "CALost", message, fix)]
        return []

    def _log_blockers(self) -> None:
        before, self._logged = self._logged, self._blockers()
        for finding in self._logged:
            if finding not in before:
                log.error(finding.message, fix=finding.fix)
