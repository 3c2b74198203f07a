"""Checks all peers in the config directory concurrently."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from clustermesh.etcd import Connection, EtcdError, connect
from clustermesh.peers.config_dir import ConfigDir
from clustermesh.peers.etcd_config import EtcdConfig, Target
from clustermesh.read.store.view import Cause
from daemon.diagnostics.doctor.certificates import check_files
from daemon.diagnostics.doctor.keys import check_keys, etcd_unreachable
from daemon.diagnostics.doctor.network import check_target
from daemon.diagnostics.doctor.steps import Fault, passed, steps
from daemon.imports.reasons.fixes import cause_fix
from daemon.runtime.findings import Finding, Severity, failure, ok, warning


async def check_peers(
    directory: ConfigDir,
    timeout: float,
    heartbeat_timeout: float,
    exports: bool = False,
    stagger: float = 0,
) -> tuple[list[Finding], dict[str, list[Finding]], dict[str, int]]:
    """Checks each peer's file, its certificates, the connection to its etcd, and its keys.

    Returns the findings about the directory, those about each peer, and each peer's cluster ID.
    """
    ids: dict[str, int] = {}
    scan = directory.list_peers()
    peers: dict[str, list[Finding]] = {}
    # Behind KVStoreMesh every file names the same etcd, which is then dialled once.
    sharing: dict[EtcdConfig, dict[str, list[Finding]]] = defaultdict(dict)
    for name, config in scan.peers.items():
        if isinstance(config, str):
            peers[name] = [failure("file", Cause.BAD_FILE, config, cause_fix(Cause.BAD_FILE, name))]
        else:
            peers[name] = sharing[config][name] = [ok("file", str(directory.path / name))]
    check = partial(check_keys, heartbeat_timeout=heartbeat_timeout, ids=ids, exports=exports)
    async with asyncio.TaskGroup() as group:
        for config, clusters in sharing.items():
            group.create_task(_check_etcd(config, clusters, timeout, check))
            await asyncio.sleep(stagger)

    # A scan's warnings have the form "problem: fix". If there is no peer, the last one says so.
    notes = [text.rpartition(": ")[::2] for text in scan.warnings]
    if peers:
        summary = ok("directory", f"{directory.path} (peers: {len(peers)})")
    else:
        summary = failure("directory", Fault.NO_PEERS, *notes.pop())
    ignored = (warning("directory", Fault.FILE_IGNORED, *note) for note in notes)
    return [summary, *ignored], peers, ids


async def _check_etcd(
    config: EtcdConfig,
    clusters: dict[str, list[Finding]],
    timeout: float,
    check: Callable[[Connection, str], Awaitable[list[Finding]]],
) -> None:
    shared: list[Finding] = []
    own: list[list[Finding]] = [[] for _ in clusters]
    with steps(shared):
        if reachable := await check_endpoints(config, timeout, shared):
            try:
                async with connect(config, reachable) as connection:
                    own = await asyncio.gather(*(check(connection, name) for name in clusters))
            except EtcdError as error:
                raise etcd_unreachable(str(error)) from error
    for findings, keys in zip(clusters.values(), own, strict=True):
        findings += shared + keys


async def check_endpoints(
    config: EtcdConfig, timeout: float, findings: list[Finding]
) -> list[Target]:
    """Checks the certificates and each etcd endpoint, and returns the endpoints that work.

    It adds to `findings`, and raises StepError for a bad certificate.
    """
    if any(target.tls for target in config.targets):
        check_files(config, findings)
    results = await asyncio.gather(*(check_target(config, t, timeout) for t in config.targets))
    reachable = [t for t, found in zip(config.targets, results, strict=True) if passed(found)]
    for found in results:
        if reachable and not passed(found):  # the daemon needs only one endpoint
            found[-1] = replace(found[-1], severity=Severity.WARNING)
        findings += found
    return reachable
