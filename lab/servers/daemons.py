"""`clustermesh-sync run`, `export` and `dns` as child processes."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from lab.clients.api import Json
from lab.host.ports import LOOPBACK, free_port
from lab.host.process import Process

PROGRAM = (sys.executable, "-m", "daemon")


class _Command(Process):
    """A process that logs JSON lines, with the message in `event`, and serves probes."""

    http_address: str

    def logs(self, event: str = "", **fields: Any) -> list[Json]:
        """The log lines since the last start that have `event` in the message, and `fields`."""
        lines = []
        for text in self.output().splitlines():
            if text.startswith("{"):
                with suppress(ValueError):  # The last line may be half written.
                    lines.append(json.loads(text))
        return [
            line
            for line in lines
            if event in str(line.get("event", ""))
            and all(line.get(name) == value for name, value in fields.items())
        ]

    async def wait_for_log(self, event: str = "", *, timeout: float = 60, **fields: Any) -> Json:
        what = f"it logged {event!r}" + (f" with {fields}" if fields else "")
        lines: list[Json] = await self.until(lambda: self.logs(event, **fields), what, timeout)
        return lines[0]

    async def get(self, path: str) -> tuple[int, str]:
        """The status and body of `/healthz`, `/readyz` or `/metrics`; status 0 for no answer."""
        try:
            async with aiohttp.request(
                "GET", f"http://{self.http_address}{path}", timeout=aiohttp.ClientTimeout(10)
            ) as response:
                return response.status, await response.text()
        except (aiohttp.ClientError, TimeoutError):
            return 0, ""

    async def is_ready(self) -> bool:
        return (await self.get("/readyz"))[0] == 200

    async def wait_until_ready(self, timeout: float = 120) -> None:
        await self.until(self.is_ready, "it was ready", timeout)

    async def metric(self, name: str, **labels: str) -> float | None:
        """The sum of the samples with that full name and those labels; None if there is none."""
        _, text = await self.get("/metrics")
        # Parsing is slow, so it gets only the lines that may match.
        text = "".join(line for line in text.splitlines(keepends=True) if line.startswith(name))
        values = [
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


class Daemon(_Command):
    """A `clustermesh-sync run` process, which keeps its ports across restarts.

    `flags` come last on its command line, so they override the others.
    """

    def __init__(
        self,
        log: Path,
        *,
        config: Path,
        kubeconfig: Path,
        cluster: str = "local",
        flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.debug_address = f"{LOOPBACK}:{free_port()}"
        self.http_address = f"{LOOPBACK}:{free_port()}"
        argv = [
            *PROGRAM,
            "run",
            f"--cluster-name={cluster}",
            f"--clustermesh-config={config}",
            f"--kubeconfig={kubeconfig}",
            f"--debug-address={self.debug_address}",
            f"--http-address={self.http_address}",
            "--log-format=json",
            *flags,
        ]
        super().__init__(f"the daemon of {cluster}", argv, log, env)


class Exporter(_Command):
    """A `clustermesh-sync export` process.

    `etcd_config` is a file made by `peer_files.peer_file` with the etcd admin's certificate.
    """

    def __init__(
        self,
        log: Path,
        *,
        cluster: str,
        cluster_id: int,
        kubeconfig: Path,
        etcd_config: Path,
        flags: Sequence[str] = (),
    ) -> None:
        self.http_address = f"{LOOPBACK}:{free_port()}"
        argv = [
            *PROGRAM,
            "export",
            f"--cluster-name={cluster}",
            f"--cluster-id={cluster_id}",
            f"--kubeconfig={kubeconfig}",
            f"--etcd-config={etcd_config}",
            *flags,
        ]
        # The upgrade tests also run a release that lacks these flags. It ignores the variables.
        env = {
            "CLUSTERMESH_SYNC_LOG_FORMAT": "json",
            "CLUSTERMESH_SYNC_HTTP_ADDRESS": self.http_address,
        }
        super().__init__(f"the exporter of {cluster}", argv, log, env)


class DnsServer(_Command):
    """A `clustermesh-sync dns` process, which answers at `port` on the loopback address."""

    def __init__(self, log: Path, *, kubeconfig: Path, flags: Sequence[str] = ()) -> None:
        self.port = free_port()
        self.http_address = f"{LOOPBACK}:{free_port()}"
        argv = [
            *PROGRAM,
            "dns",
            f"--kubeconfig={kubeconfig}",
            f"--listen={LOOPBACK}:{self.port}",
            f"--http-address={self.http_address}",
            "--log-format=json",
            *flags,
        ]
        super().__init__("the clusterset.local server", argv, log)
