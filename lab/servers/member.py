"""An exporter's Pod with mesh.enabled, as plain processes: its etcd, and the exporter."""

import secrets
import shutil
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from lab.clients.etcd_admin import EtcdAdmin
from lab.host.files import scratch_directory
from lab.host.ports import LOOPBACK, free_port
from lab.host.process import Process, output_of
from lab.servers.daemons import Exporter
from lab.servers.etcd import ENVIRONMENT, MeshEtcd


class OwnEtcd:
    """An exporter's own etcd, which runs inside `async with`, configured as the chart does it."""

    def __init__(self, log: Path, quota_mib: int = 512) -> None:
        self._log = log
        self._quota_mib = quota_mib
        self.token = secrets.token_hex()  # it changes when the data is lost, as `Etcd.token` does

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self.directory = stack.enter_context(scratch_directory(in_memory=True))
            self.config = self.directory / "etcd.yaml"
            self.socket = self.directory / "client.sock:0"
            module = "daemon.features.member.etcd_files"
            await output_of(sys.executable, "-m", module, self.directory, str(self._quota_mib))
            program = await MeshEtcd.program()
            argv = ["env", f"--chdir={self.directory}", str(program), "--config-file=server.json"]
            self.process = Process("etcd", argv, self._log, ENVIRONMENT | {"GOGC": "40"})
            await stack.enter_async_context(self.process)
            self.admin = EtcdAdmin(str(self.socket), None, timeout=60)
            stack.push_async_callback(self.admin.close)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def lose_data(self) -> None:
        """Restarts etcd with nothing but its configuration."""
        await self.process.kill()
        shutil.rmtree(self.directory / "data")
        self.token = secrets.token_hex()
        self.process.start()


class MeshExporter(Exporter):
    """A `clustermesh-sync export --mesh` process, whose listener is at `port` on loopback.

    `namespace` has the cluster's Secret, ConfigMap and Service.
    """

    def __init__(
        self,
        log: Path,
        etcd: OwnEtcd,
        *,
        cluster: str,
        cluster_id: int,
        kubeconfig: Path,
        namespace: str,
        port: int = 0,
        flags: Sequence[str] = (),
    ) -> None:
        self.etcd = etcd
        self.port = port or free_port()
        own = "--mesh", f"--listen-address={LOOPBACK}:{self.port}", f"--lease-namespace={namespace}"
        super().__init__(
            log,
            cluster=cluster,
            cluster_id=cluster_id,
            kubeconfig=kubeconfig,
            etcd_config=etcd.config,
            flags=[*own, *flags],
        )
