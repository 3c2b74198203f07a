"""etcd as local processes: a plain one with mutual TLS, and one set up as Cilium's mesh etcd."""

import os
import platform
import shutil
import uuid
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Self

from lab.clients.etcd_admin import EtcdAdmin, EtcdError
from lab.errors import LabError
from lab.host import debian, tools
from lab.host.files import scratch_directory
from lab.host.ports import LOOPBACK, MACHINE, Host, free_port
from lab.host.process import Process
from lab.pki import Authority, Identity
from lab.servers import commands
from lab.servers.roles import enforce_roles
from lab.waiting import until

VERSION_VARIABLE = "CLUSTERMESH_LAB_MESH_ETCD"
# etcd 3.4 runs on Arm only when told to.
ENVIRONMENT = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() == "aarch64" else {}


class Etcd:
    """An etcd cluster of `size` members, which runs inside `async with`.

    Logs go to `directory`, and the data is removed on exit. `members[i]` listens on `ports[i]`, and
    can be frozen, killed and started alone. `admin` is a client of the first member.
    """

    def __init__(
        self,
        directory: Path,
        server: Identity,
        client: Identity,
        *,
        size: int = 1,
        in_memory: bool = False,
        flags: Sequence[str] = (),
        host: Host = MACHINE,
    ) -> None:
        self.directory = directory
        self.ports = [free_port() for _ in range(size)]
        self.port = self.ports[0]
        self.endpoints = [f"https://{LOOPBACK}:{port}" for port in self.ports]
        self.members: list[Process] = []
        self.token = ""
        self._peer_urls = {f"etcd-{n}": f"http://{LOOPBACK}:{free_port()}" for n in range(size)}
        self._server = server
        self._client = client
        self._in_memory = in_memory
        self._flags = flags
        self._host = host
        self._admins: list[EtcdAdmin] = []

    async def __aenter__(self) -> Self:
        self._program = await self.program()
        async with AsyncExitStack() as stack:
            self._data = stack.enter_context(scratch_directory(in_memory=self._in_memory))
            stack.push_async_callback(self._disconnect)
            stack.push_async_callback(self.stop)
            await self.replace()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @staticmethod
    async def program() -> Path:
        return await tools.program("etcd")

    @property
    def admin(self) -> EtcdAdmin:
        return self._admins[0]

    def admin_of(self, member: int) -> EtcdAdmin:
        return self._admins[member]

    async def start(self) -> None:
        """Starts the members that are down, and waits until all have a leader."""
        if not self._admins:
            self._admins = [EtcdAdmin(f"{LOOPBACK}:{port}", self._client) for port in self.ports]
        for member in self.members:
            member.start()
        for index, member in enumerate(self.members):
            await member.until(partial(self._leader_seen_by, index), "it had a leader")

    async def stop(self) -> None:
        """Kills every member, and keeps the data."""
        for member in self.members:
            await member.kill()

    async def restart(self) -> None:
        await self.stop()
        await self.start()

    async def replace(self) -> None:
        """Puts an empty etcd with a new cluster ID on the same ports, as a new Pod would."""
        await self.stop()
        self.token = uuid.uuid4().hex
        self.members = [
            self._empty_member(name, port)
            for name, port in zip(self._peer_urls, self.ports, strict=True)
        ]
        await self.start()

    async def compact(self) -> None:
        await self.admin.compact()

    async def leader(self) -> int:
        """Waits until etcd has a leader, and returns that member's index."""

        async def leaders() -> list[int]:
            return [index for index in range(len(self.members)) if await self._leads(index)]

        return int((await until(leaders, "an etcd leader"))[0])

    def _empty_member(self, name: str, port: int) -> Process:
        shutil.rmtree(self._data / name, ignore_errors=True)
        flags = commands.etcd_flags(
            name=name,
            data=self._data / name,
            listen=f"{self._host.listen}:{port}",
            server=self._server,
            members=self._peer_urls,
            token=self.token,
        )
        argv = [*self._host.enter, str(self._program), *flags, *self._flags]
        return Process("etcd", argv, self.directory / f"{name}.log", ENVIRONMENT)

    async def _leader_seen_by(self, index: int) -> int:
        try:
            return int((await self._admins[index].status(timeout=1)).leader)
        except EtcdError:
            return 0

    async def _leads(self, index: int) -> bool:
        try:
            status = await self._admins[index].status(timeout=1)
        except EtcdError:
            return False
        return bool(status.leader == status.header.member_id)

    async def _disconnect(self) -> None:
        admins, self._admins = self._admins, []
        for admin in admins:
            await admin.close()


class MeshEtcd(Etcd):
    """The etcd that `cluster` offers to the mesh, with Cilium's certificates, users and roles."""

    def __init__(
        self,
        directory: Path,
        cluster: str,
        *,
        authority: Authority | None = None,
        size: int = 1,
        in_memory: bool = False,
        flags: Sequence[str] = (),
        host: Host = MACHINE,
    ) -> None:
        self.cluster = cluster
        self.authority = authority or Authority(directory / "pki", f"{cluster} mesh")
        self._names = ["localhost", host.address]
        commands.issue_mesh_certificates(self.authority, cluster, self._names)
        server, client = self.authority.identity("server"), self.identity("admin")
        super().__init__(
            directory, server, client, size=size, in_memory=in_memory, flags=flags, host=host
        )

    @staticmethod
    async def program() -> Path:
        match version := os.environ.get(VERSION_VARIABLE) or "3.4":
            case "3.4":
                return await tools.program("etcd")
            case "3.5":
                return await debian.etcd()
        raise LabError(f"{VERSION_VARIABLE} must be 3.4 or 3.5, not {version!r}")

    def identity(self, role: str = "remote") -> Identity:
        """The client certificate for `remote`, `local` or `admin`."""
        return self.authority.identity(role if role == "remote" else f"{role}-{self.cluster}")

    async def replace(self) -> None:
        await super().replace()
        await enforce_roles(self.admin, self.cluster)

    async def rotate_ca(self) -> None:
        """Restarts etcd with a new CA, keeping its data. `identity` then has new certificates."""
        await self.stop()
        await self._disconnect()
        self.authority.rotate()
        commands.issue_mesh_certificates(self.authority, self.cluster, self._names)
        await self.start()
