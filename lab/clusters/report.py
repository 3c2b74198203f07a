"""Prints the lab's tables, DNS answers and example commands."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from kube.mcs import IMPORT_NAME_LABEL
from lab.clients.api import Json
from lab.clients.resolver import qualified, resolve
from lab.clients.slices import CLUSTER_LABEL, SERVICE_LABEL, SLICES
from lab.clusters import demo, multicluster
from lab.clusters.control import Access
from lab.clusters.home import default_directory
from lab.host import tools
from lab.nodes.images import BUSYBOX
from lab.nodes.mesh import join_arguments

_ENDPOINTS_SHOWN = 4


async def print_slices(clusters: Mapping[str, Access]) -> None:
    rows = []
    for name, access in clusters.items():
        async with access.api() as api:
            remote = await api.items(*SLICES, selector=f"{CLUSTER_LABEL},{CLUSTER_LABEL}!={name}")
        rows += [[name, *_slice_row(item)] for item in remote]
    print_table(["IN", "SERVICE", "FROM", "SLICE", "ENDPOINTS (ZONE)"], rows)


async def print_answer(cluster: str, access: Access, name: str, kind: str = "A") -> bool:
    """Prints a cluster's DNS answer for a name, and returns whether it had any record."""
    records = await resolve(access.dns_port, name, kind)
    question = f"{kind.upper()} records of {escaped(qualified(name))}"
    print(f"CoreDNS in {cluster} has {len(records) or 'no'} {question}{':' if records else '.'}")
    origins = {
        f"10.{owner.id}.": "local" if owner.name == cluster else f"from {owner.name}"
        for owner in demo.CLUSTERS.values()
    }
    for record in records:
        origin = next((text for start, text in origins.items() if record.startswith(start)), "")
        print(f"  {record:<12} {origin}".rstrip())
    return bool(records)


async def print_guide(clusters: Mapping[str, Access], directory: Path) -> None:
    nodes, lab = clusters["east"].nodes, lab_command(directory)
    rows = [
        {
            "CLUSTER": name,
            "LINKS": "cut off" if access.cut_off else "up",
            **({"PODS": "cut off" if access.pods_cut_off else "up"} if nodes else {}),
            "APISERVER": access.server,
            **({} if nodes else {"DEBUG": access.debug_address, "METRICS": access.http_address}),
            "DNS PORT": str(access.dns_port),
        }
        for name, access in clusters.items()
    ]
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    print(f"Kubeconfigs and logs: {directory}/<cluster>/")
    if nodes:
        print(f"For your own kubectl and helm, with a context for each: {directory}/kubeconfig")
    if clusters["east"].bare:
        steps = _steps_when_bare(lab, directory, await tools.program("helm"))
    elif nodes:
        steps = _steps_with_nodes(lab, directory)
    else:
        steps = _steps(lab, clusters["east"].debug_address)
    print("\nTo try in another terminal:")
    for title, lines in steps.items():
        print("", f"# {title}", *lines, sep="\n  ")


def _steps(lab: str, debug_address: str) -> dict[str, list[str]]:
    sync, debug = _command("clustermesh-sync", "daemon"), f"--debug-address {debug_address}"
    exported = {
        "Find an exported service by one name, at one address, in any cluster": [
            f"{lab} kubectl east get serviceimports -n shop",
            f"{lab} dns east {multicluster.NAME}",
            f"{lab} dns north {multicluster.NAME}",
        ]
    }
    return (exported if multicluster.DEFINITIONS else {}) | {
        "Look around": [
            f"{lab} kubectl east get endpointslices -n shop",
            f"{sync} status {debug}",
            f"{sync} explain shop/db {debug}",
        ],
        "Scale a service in west, and see east follow": [
            f"{lab} scale west db 4",
            f"{lab} dns east db.shop",
        ],
        "Cut west off: east keeps its endpoints, and catches up afterwards": [
            f"{lab} cut west",
            f"{lab} scale west db 1",
            f"{lab} slices east",
            f"{lab} heal",
        ],
    }


def _steps_when_bare(lab: str, directory: Path, helm: Path) -> dict[str, list[str]]:
    # `join` runs helm, and the user may have none.
    with_helm = f'{_sudo()}env PATH={shlex.quote(str(helm.parent))}:"$PATH"'
    arguments = shlex.join(join_arguments(directory / "kubeconfig", demo.CLUSTERS))
    return {
        "Join the clusters": [f"{with_helm} {_command('clustermesh-sync', 'daemon')} {arguments}"],
        "See whom east reads. docs/start/join.md goes on to an answered request": [
            f"{lab} kubectl east get peers"
        ],
    }


def _steps_with_nodes(lab: str, directory: Path) -> dict[str, list[str]]:
    daemon = f"{lab} kubectl east exec -n kube-system deploy/clustermesh-sync --"
    sync = _sudo() + _command("clustermesh-sync", "daemon")
    in_east = f"--kubeconfig {shlex.quote(str(directory / 'kubeconfig'))} --context east"
    local_first = shlex.quote("clustermesh-sync.dev/failover=local > *")
    return {
        "Reach a service that only other clusters have, by its ServiceExport": [
            f"{lab} kubectl east get serviceimports -n shop",
            f"{lab} request east {multicluster.NAME}",
        ],
        "See which clusters answer a Pod in east": [
            f"{lab} request east web",
            f"{lab} request east db",
        ],
        "Look around": [
            f"{lab} kubectl east get peers",
            f"{lab} kubectl east get pods --all-namespaces",
            f"{daemon} clustermesh-sync explain shop/web",
        ],
        "Drain west, as for maintenance, and bring it back": [
            f"{sync} drain west --reason upgrade {in_east}",
            f"{lab} request east web",
            f"{sync} undrain west {in_east}",
        ],
        "Keep east's traffic in east": [
            f"{lab} kubectl east annotate -n shop service web {local_first}",
            f"{lab} request east web",
        ],
        "Stop the daemon and take east's own Pods away: kube-proxy fails over by itself": [
            f"{lab} kubectl east scale -n kube-system deploy/clustermesh-sync --replicas 0",
            f"{lab} kubectl east scale -n shop deploy/web-east --replicas 0",
            f"{lab} kubectl east wait -n shop pod -l app=web --for=delete --timeout=2m",
            f"{lab} request east web",
            f"{lab} kubectl east scale -n kube-system deploy/clustermesh-sync --replicas 2",
        ],
        "Run a Pod of your own": [
            f"{lab} kubectl east run try --image={BUSYBOX} --restart=Never -- wget -qO- web.shop",
            f"{lab} kubectl east wait pod/try --for=jsonpath={{.status.phase}}=Succeeded",
            f"{lab} kubectl east logs try",
        ],
    }


def lab_command(directory: Path) -> str:
    """The `clustermesh-lab` command line that reaches this lab from another shell."""
    usual = directory == default_directory().resolve()
    option = "" if usual else f" --directory {shlex.quote(str(directory))}"
    return _sudo() + _command("clustermesh-lab", "lab") + option


def _sudo() -> str:
    """The prefix "sudo " if the lab was started with it, since only root may read its files."""
    return "sudo " if os.geteuid() == 0 and "SUDO_USER" in os.environ else ""


def _command(script: str, module: str) -> str:
    # After `make lab` the scripts are in a virtual environment that is not on the PATH.
    path = Path(sys.executable).with_name(script)
    if not path.exists():
        return shlex.join([sys.executable, "-m", module])
    if shutil.which(script) == str(path):
        return script
    nearby = path.is_relative_to(Path.cwd()) and path.parent != Path.cwd()
    return shlex.quote(str(path.relative_to(Path.cwd()) if nearby else path))


def _slice_row(item: Json) -> list[str]:
    metadata = item["metadata"]
    endpoints = sorted(
        endpoint["addresses"][0] + (f" ({endpoint['zone']})" if "zone" in endpoint else "")
        for endpoint in item.get("endpoints") or ()
    )
    hidden = len(endpoints) - _ENDPOINTS_SHOWN
    imported = metadata["labels"].get(IMPORT_NAME_LABEL)
    service = f"{imported} (import)" if imported else metadata["labels"].get(SERVICE_LABEL, "")
    return [
        f"{metadata['namespace']}/{service}",
        metadata["labels"].get(CLUSTER_LABEL, ""),
        metadata["name"],
        (", ".join(endpoints[:_ENDPOINTS_SHOWN]) or "none")
        + (f" and {hidden} more" if hidden > 0 else ""),
    ]


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = [[escaped(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def escaped(text: str) -> str:
    return text.encode("unicode_escape").decode()
