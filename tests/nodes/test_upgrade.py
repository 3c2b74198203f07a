"""The upgrade of docs/start/install.md, from each release's chart and image, under load."""

import asyncio
from contextlib import AsyncExitStack

import pytest
import yaml

from kube.mcs import derived_name
from lab.clients.resolver import resolve
from lab.clients.slices import CLUSTER_LABEL
from lab.clusters import multicluster
from lab.nodes import images
from lab.nodes.cluster import NAMESPACE, RELEASE
from lab.nodes.machine import CHART
from lab.waiting import together
from tests.compatibility import release
from tests.nodes import chart
from tests.support.cilium_models import is_global
from tests.support.waits import eventually

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]


async def images_in_use(cluster):
    pods = [pod for part in chart.DEPLOYMENTS for pod in await chart.replicas(cluster, part)]
    return {pod["spec"]["containers"][0]["image"] for pod in pods}


async def load_image(west, old, tmp_path):
    # The chart's default image, so that it is the upgrade alone that changes it.
    version = yaml.safe_load((old.chart / "Chart.yaml").read_text())["appVersion"]
    tag = f"{images.REPOSITORY}:{version}"
    archive = await asyncio.to_thread(images.daemon_image, tmp_path / "old.tar", tag, old.packages)
    await west.load_image(archive)
    archive.unlink()
    return tag


async def uninstall(west):
    """Leaves nothing that today's code wrote: no CRD, and none of west's slices or records."""
    await west.helm("uninstall", f"--namespace={NAMESPACE}", RELEASE)
    ours = (f"--namespace={NAMESPACE}", "--selector=app.kubernetes.io/name=clustermesh-sync")
    await west.kubectl("wait", "--for=delete", "pods", *ours, "--timeout=5m")
    await west.kubectl(
        "delete", "endpointslices", "--all-namespaces", f"--selector={CLUSTER_LABEL}"
    )
    await west.kubectl("delete", "-f", CHART / "crds")
    await west.etcd.replace()
    # The Pods lost their rights first, so they could not release the Lease.
    await west.kubectl("delete", f"--namespace={NAMESPACE}", "--ignore-not-found", "lease", RELEASE)


async def install_release(west, commit, values, tmp_path):
    old = await release.install(commit)
    tag, _ = await together(load_image(west, old, tmp_path), uninstall(west))
    await west.install(values, chart=old.chart)
    assert await images_in_use(west) == {tag}


async def upgrade(west):
    await west.kubectl("apply", "--server-side", "--force-conflicts", "-f", CHART / "crds")
    options = (f"--namespace={NAMESPACE}", "--reset-then-reuse-values")
    await west.helm("upgrade", RELEASE, CHART, *options)
    await west.rolled_out(NAMESPACE)
    assert await images_in_use(west) == {images.DAEMON}


async def test_no_request_fails_in_an_upgrade_from_the_first_release(west, traffic, tmp_path):
    await install_release(west, release.RELEASES[0], {}, tmp_path)
    await traffic.follows()
    async with traffic.unbroken():
        await upgrade(west)
        await traffic.follows()


@pytest.mark.parametrize("commit", release.RELEASES[1:], ids=lambda commit: commit[:7])
async def test_no_request_to_a_global_service_or_an_import_fails_in_an_upgrade(
    commit, mesh, east, west, traffic, tmp_path
):
    async def still_global():
        metadata = {"namespace": "upgrade", "name": derived_name("upgrade", "cart")}
        service = {"apiVersion": "v1", "kind": "Service", "metadata": metadata}
        return is_global(await west.api.get(service))

    await together(
        east.install(multicluster.VALUES),
        install_release(west, commit, multicluster.VALUES, tmp_path),
    )
    host = f"cart.upgrade.svc.{multicluster.ZONE}"
    async with AsyncExitStack() as stack:
        await together(mesh.export("upgrade", "cart", {"west": 1}), traffic.follows())
        await together(*(mesh.wait_for_answers(name, host, 80, ["west"]) for name in mesh.clusters))
        assert await still_global()
        (address,) = {a for each in (east, west) for a in await resolve(each.dns_port, host)}
        assert address.startswith("10.112.")
        streams = [
            await stack.enter_async_context(each.requests(host, period=0.1, count=18_000))
            for each in (east, west)
        ]
        async with traffic.unbroken():
            await upgrade(west)
            await eventually(still_global, False)
            await traffic.follows()
        await together(*(stream.more(10) for stream in streams))
        assert [stream.failures for stream in streams] == [[], []]
