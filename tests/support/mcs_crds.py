"""The chart's CRDs of the Multi-Cluster Services API."""

import yaml

from tests.support.clients import install_crd
from tests.support.paths import ROOT

MCS_CRDS = ROOT / "helm/clustermesh-sync/files/mcs"


async def install_mcs_crds(plane, only=None):
    """Installs or changes both CRDs. With `only`, such as "v1alpha1", they serve just that."""
    crds = [yaml.safe_load(path.read_text()) for path in sorted(MCS_CRDS.iterdir())]
    if only:
        for version in (version for crd in crds for version in crd["spec"]["versions"]):
            version["served"] = version["storage"] = version["name"] == only
    path = plane.directory / "mcs-crds.yaml"
    path.write_text(yaml.safe_dump_all(crds))
    await install_crd(plane, path)
