"""What the subcommands do to the lab that runs in `directory`."""

from contextlib import suppress
from pathlib import Path

from lab.clients.slices import addresses_in, mesh_slices
from lab.clusters import demo, pod_actions, report
from lab.clusters.control import Access, ask_lab
from lab.errors import LabError
from lab.host import tools
from lab.host.process import clean_environment
from lab.waiting import together, until

_SYNC_TIMEOUT = 30


async def info(directory: Path) -> None:
    await report.print_guide(await ask_lab(directory), directory)


async def kubectl(directory: Path, cluster: str) -> tuple[list[str], dict[str, str]]:
    """The command line and environment for kubectl, set so that it does not touch ~/.kube."""
    access = (await ask_lab(directory))[cluster]
    settings = {"KUBECONFIG": access.kubeconfig, "KUBECACHEDIR": str(directory / cluster / "cache")}
    return [str(await tools.program("kubectl"))], clean_environment() | settings


async def slices(directory: Path, cluster: str | None) -> None:
    clusters = await ask_lab(directory)
    await report.print_slices({cluster: clusters[cluster]} if cluster else clusters)


async def dns(directory: Path, cluster: str, name: str, kind: str) -> bool:
    return await report.print_answer(cluster, (await ask_lab(directory))[cluster], name, kind)


async def request(directory: Path, cluster: str, service: str, count: int) -> bool:
    return await pod_actions.request(cluster, (await ask_lab(directory))[cluster], service, count)


async def load_image(directory: Path, archive: Path) -> None:
    if not (await ask_lab(directory))["east"].nodes:
        raise LabError("no Pod runs in this lab, so it takes no image: start it with --nodes")
    await ask_lab(directory, "load", archive=str(archive.absolute()))
    print("Every node has the image. Name it with its tag, or Kubernetes tries to pull it.")


async def scale(directory: Path, cluster: str, service: str, replicas: int) -> None:
    if not 0 <= replicas <= demo.MAX_REPLICAS:
        raise LabError(f"a demo service can have 0 to {demo.MAX_REPLICAS} Pods, not {replicas}")
    clusters, source = await ask_lab(directory), demo.CLUSTERS[cluster]
    if clusters[cluster].bare:
        raise LabError("a lab with --bare has no demo to scale: use kubectl on your own workloads")
    if clusters[cluster].nodes:
        wanted = await pod_actions.scale(clusters[cluster], cluster, service, replicas)
    else:
        async with clusters[cluster].api() as api:
            await demo.scale(api, source, service, replicas)
        wanted = demo.addresses([source], service, replicas)
    print(f"shop/{service} has {replicas} Pod{'s' * (replicas != 1)} in {cluster}.")

    async def outcome(peer: str) -> str:
        if parted := [name for name in (cluster, peer) if clusters[name].cut_off]:
            return f"{peer} cannot follow while {parted[0]} is cut off."
        if await _follows(clusters[peer], service, cluster, wanted):
            return f"{peer} has followed."
        log = "its daemon's log" if clusters[peer].nodes else f"{directory}/{peer}/daemon.log"
        return f"{peer} has not followed within {_SYNC_TIMEOUT} s; see {log}"

    print(*await together(*(outcome(peer.name) for peer in demo.peers_of(source))), sep="\n")


async def cut(directory: Path, cluster: str, *, silently: bool) -> None:
    await ask_lab(directory, "silence" if silently else "cut", cluster)
    print(f"{cluster} is cut off. To undo it: {report.lab_command(directory)} heal {cluster}")


async def cut_pods(directory: Path, cluster: str) -> None:
    if not (await ask_lab(directory))[cluster].nodes:
        raise LabError("no Pod runs in this lab, so --pods cuts nothing: start it with --nodes")
    await ask_lab(directory, "cut-pods", cluster)
    print(f"Traffic between {cluster}'s Pods and the other clusters' is dropped.")
    print(f"To undo it: {report.lab_command(directory)} heal {cluster}")


async def heal(directory: Path, cluster: str | None) -> None:
    healed = {
        name: access
        for name, access in (await ask_lab(directory)).items()
        if cluster in (None, name) and (access.cut_off or access.pods_cut_off)
    }
    await ask_lab(directory, "heal", *healed)
    for name, access in healed.items():
        if access.cut_off:
            print(f"{name} is back in the mesh. The daemons reconnect within a few seconds.")
        if access.pods_cut_off:
            print(f"{name}'s Pods can be reached again. Traffic returns after 10 s of answers.")
    if not healed:
        print(f"{cluster} is not cut off." if cluster else "No cluster is cut off.")


async def _follows(access: Access, service: str, source: str, wanted: list[str]) -> bool:
    async with access.api() as api:

        async def arrived() -> bool:
            return addresses_in(await mesh_slices(api, demo.NAMESPACE, service, source)) == wanted

        with suppress(LabError):
            return bool(await until(arrived, "the slices", _SYNC_TIMEOUT, period=0.1))
    return False
