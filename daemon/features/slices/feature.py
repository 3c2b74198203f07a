"""Declares the slices feature: its controller, metrics, permissions and what cleanup removes."""

from functools import partial

from daemon.features.slices.controller import SliceController
from daemon.features.slices.metrics import SliceMetrics
from daemon.features.slices.twins import Twins
from daemon.imports.imports import Imports
from daemon.local.annotations import OUR_SLICES
from daemon.local.names import listed_name
from daemon.local.services import LocalServices
from daemon.runtime.feature import MANAGE, READ, Feature, Permission
from daemon.runtime.leftovers import Leftover, existing, of_object
from kube.api.client import Client
from kube.mcs import SOURCE_CLUSTER_LABEL
from kube.types import ENDPOINT_SLICES


def feature(
    client: Client, local: LocalServices, imports: Imports, slices: SliceController, twins: Twins
) -> Feature:
    return Feature(
        name="sync",
        controllers=[slices.controller],
        tasks={"twins": twins.run},
        collectors=SliceMetrics(local, imports, slices).collectors,
        permissions=[
            Permission("", "services", READ),
            Permission("", "namespaces", READ),
            Permission("discovery.k8s.io", "endpointslices", MANAGE),
            # For blockOwnerDeletion, where OwnerReferencesPermissionEnforcement is on.
            Permission("", "services/finalizers", ("update",)),
        ],
        leftovers=partial(_leftovers, client),
    )


async def _leftovers(client: Client, cluster: str | None) -> list[Leftover]:
    selector = OUR_SLICES + (f",{SOURCE_CLUSTER_LABEL}={cluster}" if cluster else "")
    return [
        of_object(
            client,
            ENDPOINT_SLICES,
            each,
            each.metadata.labels.get(SOURCE_CLUSTER_LABEL, ""),
            f"endpoints: {len(each.endpoints)}",
        )._replace(name=listed_name(each))
        for each in await existing(client, ENDPOINT_SLICES, selector)
    ]
