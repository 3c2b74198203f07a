"""The upgrade of docs/start/install.md, from each release's chart and image, under load."""

import asyncio

import pytest
import yaml

from lab.clients.slices import CLUSTER_LABEL
from lab.nodes import images
from lab.nodes.cluster import NAMESPACE, RELEASE
from lab.nodes.machine import CHART
from tests.compatibility import release
from tests.nodes import chart

pytestmark = [pytest.mark.xdist_group("nodes"), pytest.mark.timeout(900)]


async def images_in_use(cluster):
    pods = [pod for part in chart.DEPLOYMENTS for pod in await chart.replicas(cluster, part)]
    return {pod["spec"]["containers"][0]["image"] for pod in pods}


@pytest.mark.parametrize("commit", release.RELEASES, ids=lambda commit: commit[:7])
async def test_no_request_fails_in_an_upgrade(commit, mesh, west, traffic, reinstall, tmp_path):
    old = await release.install(commit)
    # The chart's default image, so that it is the upgrade alone that changes it.
    version = yaml.safe_load((old.chart / "Chart.yaml").read_text())["appVersion"]
    tag = f"{images.REPOSITORY}:{version}"
    archive = await asyncio.to_thread(images.daemon_image, tmp_path / "old.tar", tag, old.packages)
    await west.load_image(archive)
    archive.unlink()

    # Leave nothing that today's code wrote: no CRD, and none of west's slices or records.
    await west.helm("uninstall", f"--namespace={NAMESPACE}", RELEASE)
    ours = (f"--namespace={NAMESPACE}", "--selector=app.kubernetes.io/name=clustermesh-sync")
    await west.kubectl("wait", "--for=delete", "pods", *ours, "--timeout=5m")
    await west.kubectl(
        "delete", "endpointslices", "--all-namespaces", f"--selector={CLUSTER_LABEL}"
    )
    await west.kubectl("delete", "-f", CHART / "crds")
    await west.etcd.replace()
    await west.install(chart=old.chart)
    assert await images_in_use(west) == {tag}
    await traffic.follows()

    async with traffic.unbroken():
        await west.kubectl("apply", "--server-side", "--force-conflicts", "-f", CHART / "crds")
        options = (f"--namespace={NAMESPACE}", "--reset-then-reuse-values")
        await west.helm("upgrade", RELEASE, CHART, *options)
        await west.rolled_out(NAMESPACE)
        assert await images_in_use(west) == {images.DAEMON}
        await traffic.follows()
