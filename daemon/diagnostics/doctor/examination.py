"""Runs all of doctor's checks of a daemon, for the command and for the daemon itself."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field

from clustermesh.peers.config_dir import ConfigDir
from daemon.diagnostics.cilium import CiliumConfig
from daemon.diagnostics.doctor.cluster_ids import check_ids
from daemon.diagnostics.doctor.members import Members, check_members
from daemon.diagnostics.doctor.peers import check_peers
from daemon.diagnostics.doctor.steps import Fault, passed
from daemon.diagnostics.installation import DoctorSettings
from daemon.runtime.findings import Finding


@dataclass(frozen=True)
class Examination:
    """What doctor has found in one cluster."""

    local: list[Finding]
    peer_list: list[Finding] = field(default_factory=list)  # the config directory and the Peers
    peers: dict[str, list[Finding]] = field(default_factory=dict)
    etcd: list[Finding] = field(default_factory=list)  # the exporter's
    cluster: str = ""  # its name, if that is known

    @property
    def healthy(self) -> bool:
        return all(map(passed, (self.local, self.peer_list, self.etcd, *self.peers.values())))


async def examine(
    local: Awaitable[tuple[list[Finding], CiliumConfig | None]],
    verdicts: Awaitable[list[Finding]],
    members: Members | None,
    settings: DoctorSettings,
    stagger: float = 0,
) -> Examination:
    """Checks every peer while it awaits `local`, and the stored `verdicts` on the peers' Pods.

    Peers start `stagger` seconds apart.
    """
    directory = ConfigDir(settings.clustermesh_config, settings.cluster_name or "")
    (found, cilium), stored, joined, (files, peers, ids) = await asyncio.gather(
        local,
        verdicts,
        check_members(members or Members(), settings.timeout, stagger),
        check_peers(
            directory,
            settings.timeout,
            settings.clustermesh_heartbeat_timeout,
            settings.clustermesh_enable_mcs_api,
            stagger,
        ),
    )
    for name, finding in check_ids(ids, settings.cluster_id, cilium):
        peers[name].append(finding)
    for finding in stored:
        if finding.cluster in peers:
            peers[finding.cluster].append(finding)
    if members:  # the directory may then be empty, and a Peer wins over a file
        files = [*members.findings, *(each for each in files if each.reason != Fault.NO_PEERS)]
        peers |= joined
    name = settings.cluster_name or (members.own.name if members else "")
    return Examination(found, files, peers, cluster=name)
