"""Checks that the demo's endpoints have reached every cluster's slices and DNS."""

from lab.clients.resolver import resolve
from lab.clients.slices import addresses_in, mesh_slices
from lab.clusters import demo, multicluster
from lab.clusters.mesh import Mesh, Site
from lab.errors import LabError
from lab.waiting import until


async def wait_for_demo(mesh: Mesh, timeout: float = 180) -> None:
    """Waits until each cluster imports exactly its peers' demo Pods, and its DNS answers match."""
    problems: list[str] = []

    async def arrived() -> bool:
        problems[:] = [text for site in mesh.sites.values() for text in await _problems(site)]
        return not problems

    def ended() -> list[LabError]:
        return [
            process.failure(f"{process.name} ended with status {process.returncode}")
            for process in mesh.processes()
            if not process.running
        ]

    async def settled() -> bool:
        return bool(ended()) or await arrived()

    try:
        await until(settled, "the demo's endpoints", timeout, period=0.25)
    except LabError as error:
        raise LabError("\n  ".join([f"{error}:", *problems])) from error
    if failures := ended():
        raise failures[0]


async def _problems(site: Site) -> list[str]:
    found = []
    for service in demo.SERVICES:
        for peer in demo.peers_of(site.cluster):
            slices = await mesh_slices(site.plane.api, demo.NAMESPACE, service, peer.name)
            got, wanted = addresses_in(slices), demo.addresses([peer], service)
            if got != wanted:
                found.append(f"{service} from {peer.name} has {got}, not {wanted}")
    try:
        if multicluster.DEFINITIONS:
            found += await _import_problems(site)
        got = await resolve(site.dns_port, f"db.{demo.NAMESPACE}")
    except LabError as error:
        found.append(str(error))
    else:
        if got != (wanted := demo.addresses(demo.CLUSTERS.values(), "db")):
            found.append(f"DNS answers {got} for db, not {wanted}")
    return [f"in {site.cluster.name}, {problem}" for problem in found]


async def _import_problems(site: Site) -> list[str]:
    if not await resolve(site.dns_port, multicluster.NAME):
        return [f"DNS has no address for {multicluster.NAME}"]
    exporters = [demo.CLUSTERS[name] for name in multicluster.EXPORTERS]
    slices = await multicluster.import_slices(site.plane.api, demo.NAMESPACE, demo.EXPORTED)
    got, wanted = addresses_in(slices), demo.addresses(exporters, demo.EXPORTED)
    return [] if got == wanted else [f"the import {demo.EXPORTED} has {got}, not {wanted}"]
