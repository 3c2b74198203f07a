"""The life of this cluster's CA, as a state machine. No I/O.

The whole state is in the Secret, and each step is one write of it. So either replica can take the
next step, and a restart loses nothing.

| Phase    | It ends when                                       | The step           | Next phase |
|----------|----------------------------------------------------|--------------------|------------|
| EMPTY    | neither the ConfigMap nor we have ever known a CA  | make a CA          | STEADY     |
| STEADY   | the rotate annotation names the signing CA         | add a new CA       | OFFERED    |
| OFFERED  | every accepted Peer's status trusts the new CA     | the new CA signs   | RETIRING   |
| RETIRING | our processes have had time to change certificates | drop the old CA    | STEADY     |

The annotation names the CA to replace, so it has no effect once that CA has stopped signing.
An expired CA ends OFFERED too: no peer can be read with it, so none could show its trust.
"""

from collections.abc import Callable, Collection, Mapping
from enum import StrEnum
from typing import NamedTuple

from clustermesh.peers.authority import KeyPair, fingerprint
from daemon.local.mesh.ca_secret import Keys


class Phase(StrEnum):
    EMPTY = "Empty"
    STEADY = "Steady"
    OFFERED = "Offered"
    RETIRING = "Retiring"


class Facts(NamedTuple):
    """Everything outside the Secret that decides the next step."""

    may_create: bool = False  # the Secret is empty, and no peer can have been given a CA
    requested: str = ""  # the rotate annotation
    # The fingerprints that each accepted Peer trusts. None unless the list of Peers is complete.
    trusts: Mapping[str, Collection[str]] | None = None
    overlap_ended: bool = False
    expired: bool = False  # the signing CA has


def phase_of(keys: Keys | None) -> Phase:
    if keys is None:
        return Phase.EMPTY
    return Phase.OFFERED if keys.next else Phase.RETIRING if keys.previous else Phase.STEADY


def step(keys: Keys | None, facts: Facts, new_ca: Callable[[], KeyPair]) -> Keys | None:
    """What to write to the Secret, or None if the phase has not ended."""
    if keys is None:
        return Keys(new_ca()) if facts.may_create else None
    if keys.next:
        trusted = facts.trusts is not None and not waiting_for(keys, facts.trusts)
        promoted = Keys(keys.next, previous=keys.signing.certificate)
        return promoted if trusted or facts.expired else None
    if keys.previous:
        return Keys(keys.signing) if facts.overlap_ended else None
    if facts.requested.strip().lower() == fingerprint(keys.signing.certificate):
        return Keys(keys.signing, next=new_ca())
    return None


def waiting_for(keys: Keys | None, trusts: Mapping[str, Collection[str]]) -> list[str]:
    """The Peers that have yet to trust the new CA."""
    if keys is None or keys.next is None:
        return []
    new = fingerprint(keys.next.certificate)
    return sorted(name for name, trusted in trusts.items() if new not in trusted)
