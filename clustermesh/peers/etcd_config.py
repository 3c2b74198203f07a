"""The addresses and credentials of one etcd."""

from typing import Self

import msgspec

from clustermesh.peers.tls import Credentials


class Target(msgspec.Struct, frozen=True, order=True):
    """One endpoint of an etcd. We dial `address`, and TLS verifies the name `host`."""

    host: str
    port: int
    tls: bool
    address: str  # the same as `host`, unless a host alias gives an IP address
    is_socket: bool = False  # whether `address` is the path of a Unix socket
    is_member: bool = False  # whether it is a joined cluster's listener; those all have one `host`

    @classmethod
    def of_socket(cls, path: str) -> Self:
        """An etcd on the Unix socket at the absolute `path`, without TLS."""
        return cls("localhost", 0, False, path, is_socket=True)

    def __str__(self) -> str:
        if self.is_socket:
            return f"unix://{self.address}"
        if self.is_member:
            return join_host_port(self.address, self.port)
        url = f"{'https' if self.tls else 'http'}://{join_host_port(self.host, self.port)}"
        return url if self.address == self.host else f"{url} at {self.address}"


class EtcdConfig(msgspec.Struct, frozen=True):
    """How to connect to one etcd. Peers with equal configs share a connection."""

    targets: tuple[Target, ...]
    credentials: Credentials
    is_local_cache: bool = False  # whether this etcd is the local cluster's KVStoreMesh


def join_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
