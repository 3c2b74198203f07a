"""This cluster's CA as a process knows it, and the certificate that the process issues from it."""

import asyncio
import errno
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import structlog
from cryptography import x509

from clustermesh.peers.authority import KeyPair, fingerprint, issue
from clustermesh.peers.tls import Pem
from daemon.local.mesh.ca_secret import SECRETS, DamagedError, Keys, decode_keys
from daemon.local.mesh.peer import CA_SECRET
from daemon.runtime.caches import Caches
from daemon.runtime.feature import READ, Expiry, Permission
from daemon.runtime.findings import CURRENT_CONTEXT, RUN_DOCTOR, Finding, failure, warning
from kube.listeners import Listeners

_SUBJECT = "this cluster's CA"

log = structlog.get_logger()


@dataclass(frozen=True)
class _InMemory:
    """A `Pem` that exists only in this process."""

    description: str
    content: Callable[[], bytes] = field(compare=False, repr=False)

    def read_bytes(self) -> bytes:
        return self.content()

    def __str__(self) -> str:
        return self.description


class LocalAuthority:
    """Follows the CA's Secret, and issues this process's certificate. Keys stay in memory.

    `keys` are the last CAs that could be read: a missing, empty or damaged Secret changes only
    `fault`. `ready` is set once there are any, and `listeners` are called when they change.
    `certificate_lifetime` is in seconds.
    """

    def __init__(
        self, caches: Caches, cluster: str, namespace: str | None, certificate_lifetime: float
    ) -> None:
        self.cluster = cluster
        self.namespace = namespace or caches.client.credentials.namespace
        self.cache = caches.get(SECRETS, namespace=self.namespace, name=CA_SECRET)
        self.permission = Permission("", "secrets", READ, CA_SECRET, namespace)
        self.ready = asyncio.Event()
        self.listeners: Listeners[[]] = Listeners()
        self.keys: Keys | None = None
        self.fault: Finding | None = None
        self.cert: Pem = _InMemory("our certificate", lambda: self.current().certificate_pem)
        self.key: Pem = _InMemory("our key", lambda: self.current().key_pem)
        self._lifetime = timedelta(seconds=certificate_lifetime)
        self._issued: KeyPair | None = None
        self._issuer: x509.Certificate | None = None
        self.cache.handlers.append(lambda *_: self._read_secret())
        self.cache.state_listeners.append(self._read_secret)

    @property
    def authorities(self) -> tuple[x509.Certificate, ...]:
        return self.keys.authorities if self.keys else ()

    @property
    def has_expired(self) -> bool:
        return self.keys is not None and self.keys.signing.certificate.not_valid_after_utc < _now()

    def current(self) -> KeyPair:
        """Our certificate. It is renewed when a third of its life is left, or the signer changes.

        Raises OSError until `ready` is set, as a certificate's file would that is not there yet.
        """
        if self.keys is None:
            cause = next((each.message for each in self.problems()), "the CA has not been read yet")
            raise OSError(errno.ENOENT, cause)
        signing, issued = self.keys.signing, self._issued
        if issued is None or self._issuer != signing.certificate or self._is_due(issued):
            # The key stays, so `cert` and `key` belong together even if a renewal comes between
            # their reads. A new one would protect nothing, as this process has the CA's key too.
            issued = issue(signing, self.cluster, self._lifetime, issued.key if issued else None)
            self._issued, self._issuer = issued, signing.certificate
        return issued

    def expiries(self) -> Iterator[Expiry]:
        if self.keys:
            end = self.keys.signing.certificate.not_valid_after_utc
            yield Expiry(end.timestamp(), "CA", self.cluster)

    def problems(self) -> Iterator[Finding]:
        """What is wrong with the Secret, or with the CA in it."""
        if self.cache.failing:
            message = f"cannot read the Secret {self.namespace}/{CA_SECRET}: {self.cache.error}"
            fix = f"Check the permissions:{RUN_DOCTOR}"
            yield (warning if self.keys else failure)(_SUBJECT, "CAUnreadable", message, fix)
        elif self.fault:
            yield self.fault
        if self.has_expired:
            message = "this cluster's CA has expired, so peers refuse it"
            yield failure(_SUBJECT, "CAExpired", message, f"Replace it:{self._rotate}")

    @property
    def _rotate(self) -> str:
        return (
            f"\n  clustermesh-sync rotate --context {CURRENT_CONTEXT}"
            "\nAdd a --context for each other member, or apply there the Peer that it prints."
        )

    def _is_due(self, issued: KeyPair) -> bool:
        certificate = issued.certificate
        renewal = certificate.not_valid_after_utc - self._lifetime / 3
        return not certificate.not_valid_before_utc <= _now() < renewal  # a clock can go back

    def _read_secret(self) -> None:
        secret, keys = self.cache.get(self.namespace, CA_SECRET), None
        reason, what = ("CAEmpty", "holds no CA") if secret else ("CAMissing", "does not exist")
        try:
            keys = decode_keys(secret.data) if secret else None
        except DamagedError as error:
            reason, what = "CADamaged", f"is damaged: {error}"
        before, self.fault = self.fault, None if keys else self._fault(reason, what)
        if self.fault and self.fault != before:
            is_first_start = reason == "CAEmpty" and not self.keys
            log_at_level = log.info if is_first_start else log.error
            log_at_level(self.fault.message, fix=self.fault.fix)
        if keys and (self.keys is None or _public(keys) != _public(self.keys)):
            self.keys = keys
            signing = fingerprint(keys.signing.certificate)
            log.info("read this cluster's CA", signing=signing, trusted=len(keys.authorities))
            self.ready.set()
            self.listeners.notify()

    def _fault(self, reason: str, what: str) -> Finding:
        message = f"the Secret {self.namespace}/{CA_SECRET} {what}"
        if self.keys:
            message += "; this process goes on with the CA that it read before"
        if reason == "CAMissing":
            fix = "Restore it from a backup, or upgrade the chart with mesh.enabled to make it."
        elif self.keys:
            fix = f"Before any Pod restarts, restore it from a backup, or replace it:{self._rotate}"
        elif reason == "CAEmpty":
            fix = "An exporter makes the CA on its first start. If none does, its log says why."
        else:
            fix = "Restore it from a backup. Without one, remove its data, and the exporter's log "
            fix += "says how to go on."
        return failure(_SUBJECT, reason, message, fix)


def _public(keys: Keys) -> object:
    return keys.signing.certificate, keys.authorities


def _now() -> datetime:
    return datetime.now(UTC)
