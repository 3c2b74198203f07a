"""Builds the feature, with its metrics and permissions."""

from collections.abc import Callable, Sequence

from cryptography import x509

from daemon.features.authority.controller import AuthorityController
from daemon.features.authority.rotation import Phase, phase_of
from daemon.local.mesh.credentials import LocalAuthority
from daemon.local.mesh.peer import IDENTITY
from daemon.local.mesh.peer_cache import PeerCache
from daemon.runtime.caches import Caches
from daemon.runtime.feature import READ, Feature
from daemon.runtime.metrics import Labelled, gauge
from kube.listeners import Listeners

# Each of our processes watches the Secret, so it has a new certificate well within this time.
_OVERLAP = 10.0


def feature(
    caches: Caches,
    authority: LocalAuthority,
    peers: PeerCache,
    endpoints: Callable[[], Sequence[str] | None],
    endpoint_listeners: Listeners[[]],
    *,
    cluster_id: int,
    ca_lifetime: float,
    overlap: float = _OVERLAP,
) -> Feature:
    """`endpoints` gives this cluster's present addresses, or None while they are not known."""
    made = AuthorityController(
        caches, authority, peers, endpoints, cluster_id, ca_lifetime, overlap
    )
    endpoint_listeners.append(made.publish_soon)

    def of_signer(value: Callable[[x509.Certificate], float]) -> dict[tuple[str, ...], float]:
        return {(): value(authority.keys.signing.certificate)} if authority.keys else {}

    secret = authority.permission._replace(verbs=(*READ, "patch"))
    return Feature(
        name="authority",
        controllers=[made.controller],
        problems=made.problems,
        permissions=[secret, secret._replace(resource="configmaps", name=IDENTITY)],
        collectors=[
            Labelled(
                "ca_expiration_timestamp_seconds",
                "When the CA that signs for this cluster expires.",
                (),
                lambda: of_signer(lambda ca: ca.not_valid_after_utc.timestamp()),
            ),
            Labelled(
                "ca_start_timestamp_seconds",
                "When that CA became valid.",
                (),
                lambda: of_signer(lambda ca: ca.not_valid_before_utc.timestamp()),
            ),
            gauge(
                "ca_readable",
                "1 while the CA's Secret can be read and holds a usable CA.",
                lambda: bool(authority.keys and not (authority.fault or authority.cache.failing)),
            ),
            gauge(
                "ca_rotating",
                "1 while this cluster's CA is being replaced.",
                lambda: phase_of(authority.keys) in (Phase.OFFERED, Phase.RETIRING),
            ),
            Labelled(
                "ca_rotation_waiting",
                "1 for each peer that has yet to trust the new CA.",
                ("target_cluster",),
                lambda: {(name,): 1 for name in made.waiting_for()},
            ),
        ],
    )
