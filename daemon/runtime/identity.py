"""The name under which a replica holds the Lease."""

import os
import socket


def new_identity() -> str:
    """A unique name for this process, so that a restarted Pod does not resume its old term."""
    return f"{socket.gethostname()}_{os.urandom(4).hex()}"


def host_of(identity: str) -> str:
    """The host name that an identity starts with. In a Pod, that is the Pod's name."""
    return identity.rpartition("_")[0] or identity
