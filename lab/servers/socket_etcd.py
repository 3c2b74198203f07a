"""etcd on a Unix socket, as an exporter's Pod runs it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from clustermesh.etcd import EtcdError, connect
from clustermesh.peers.etcd_config import EtcdConfig
from lab.host.process import Process
from lab.servers.etcd import ENVIRONMENT, MeshEtcd


@asynccontextmanager
async def socket_etcd(config_file: Path, client: EtcdConfig, log: Path) -> AsyncIterator[Process]:
    """Runs etcd in its config file's directory. It is ready once `client` gets an answer."""

    async def answers() -> bool:
        try:
            async with connect(client):
                return True
        except EtcdError:
            return False

    program = await MeshEtcd.program()
    argv = ["env", "-C", str(config_file.parent), str(program), f"--config-file={config_file}"]
    async with Process("etcd", argv, log, ENVIRONMENT) as etcd:
        await etcd.until(answers, "it answered")
        yield etcd
