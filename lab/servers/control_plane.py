"""A Kubernetes control plane as local processes. Pods run only if `lab.nodes` adds a kubelet."""

import uuid
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from lab.clients.api import Api, client_for, path_of
from lab.host import tools
from lab.host.ports import LOOPBACK, MACHINE, Host, free_port
from lab.host.process import Process
from lab.pki import Authority, Identity
from lab.servers import commands
from lab.servers.etcd import Etcd
from lab.servers.kubeconfig import write_kubeconfig


class ControlPlane:
    """A kube-apiserver and its etcd, which run inside `async with`.

    `api`, `client` and `kubeconfig` act as the administrator. kube-controller-manager runs only if
    `controllers` names some, such as `commands.SLICE_CONTROLLERS`. `flags` are added to
    kube-apiserver's.
    """

    def __init__(
        self,
        directory: Path,
        *,
        controllers: Sequence[str] = (),
        flags: Sequence[str] = (),
        in_memory: bool = False,
        host: Host = MACHINE,
    ) -> None:
        self.directory = directory
        self.port = free_port()
        self.server = f"https://{LOOPBACK}:{self.port}"
        self.authority = Authority(directory / "pki", "kubernetes")
        names = {LOOPBACK, "localhost", host.address, commands.APISERVER_SERVICE}
        commands.issue_kubernetes_certificates(self.authority, sorted(names))
        self.admin = self.authority.identity("admin")
        self.kubeconfig = write_kubeconfig(
            directory / "kubeconfig", self.server, self.authority.ca, self.admin
        )
        self.client = client_for(self.server, self.admin)
        self.api = Api(self.client)
        self.etcd = Etcd(
            directory, self.authority.identity("server"), self.admin, in_memory=in_memory, host=host
        )
        self.controller_manager: Process | None = None
        self._controllers = controllers
        self._flags = flags
        self._host = host

    async def __aenter__(self) -> Self:
        flags = commands.apiserver_flags(
            host=self._host.listen,
            port=self.port,
            etcd_url=self.etcd.endpoints[0],
            server=self.authority.identity("server"),
            extra=commands.WITHOUT_NODES
            if self._host is MACHINE
            else commands.flags_for_a_node(self._host.address, self.admin),
        )
        self.apiserver = await self._process("kube-apiserver", [*flags, *self._flags])
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.etcd)
            await stack.enter_async_context(self.client)
            stack.push_async_callback(self.stop)
            await self.start()
            if self._controllers:
                flags = commands.controller_manager_flags(self.kubeconfig, self._controllers)
                # For each Pod's `kube-root-ca.crt`.
                flags.append(f"--root-ca-file={self.authority.ca}")
                # The default is a folder that it would make in /usr.
                flags.append(f"--flex-volume-plugin-dir={self.directory / 'volume-plugins'}")
                self.controller_manager = await self._process("kube-controller-manager", flags)
                await stack.enter_async_context(self.controller_manager)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def start(self) -> None:
        """Starts kube-apiserver, always on the same port, and waits until it is ready."""
        self.apiserver.start()
        await self.apiserver.until(self.api.ready, "it was ready", timeout=180, period=0.25)

    async def stop(self) -> None:
        """Kills kube-apiserver, and keeps its etcd."""
        await self.apiserver.kill()

    async def restart(self) -> None:
        await self.stop()
        await self.start()

    async def token(self, namespace: str, account: str, seconds: int = 3600) -> str:
        """Creates the ServiceAccount if needed, with no roles, and returns a new token for it."""
        metadata = {"namespace": namespace, "name": account}
        obj = await self.api.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
        )
        request = {"spec": {"expirationSeconds": seconds}}
        answer = await self.api.request("POST", f"{path_of(obj)}/token", request)
        return str(answer["status"]["token"])

    def kubeconfig_for(
        self,
        user: Identity | str | Path | None = None,
        *,
        port: int | None = None,
        namespace: str = "default",
    ) -> Path:
        """Writes a new kubeconfig for `user`: a certificate, token or token file (default: admin).

        `port` replaces the apiserver's port, to connect through a relay.
        """
        path = self.directory / f"kubeconfig-{uuid.uuid4().hex[:8]}"
        server = f"https://{LOOPBACK}:{port or self.port}"
        return write_kubeconfig(path, server, self.authority.ca, user or self.admin, namespace)

    async def _process(self, name: str, flags: Sequence[str]) -> Process:
        argv = [*self._host.enter, str(await tools.program(name)), *flags]
        return Process(name, argv, self.directory / f"{name}.log")
