"""Lists the MCS objects that cleanup removes. ServiceExports belong to users, and are kept."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from daemon.features.mcs.addresses.holds import HOLDS
from daemon.features.mcs.carriers.carrier import MANAGER
from daemon.features.mcs.exports.memory import DEPARTED_ANNOTATION, departed, remembered
from daemon.features.mcs.marks import is_marked
from daemon.features.mcs.shapes.shape import carried_by
from daemon.local.names import listed_name
from daemon.runtime.leftovers import Leftover, existing, of_object
from kube.api.client import Client
from kube.cache.store import name_of, service_of
from kube.errors import ApiError
from kube.mcs import SERVICE_IMPORTS, ServiceImport, derived_name, import_of
from kube.types import (
    ENDPOINT_SLICES,
    IP_ADDRESSES,
    MANAGED_BY_LABEL,
    SERVICES,
    Resource,
    Service,
    T,
)


async def leftovers(
    client: Client, cilium_runs_mcs: Callable[[], Awaitable[bool]], cluster: str | None
) -> list[Leftover]:
    """Every object that we made for imports or, given a `cluster`, only that peer's part."""
    imports = await _marked(client, SERVICE_IMPORTS)
    services = [s for s in await _marked(client, SERVICES) if import_of(s) or carried_by(s)]
    slices = await _marked(client, ENDPOINT_SLICES, f"{MANAGED_BY_LABEL}={MANAGER}")
    holds = [] if cluster else await _marked(client, IP_ADDRESSES, HOLDS)
    shared = []
    if cluster:
        imports = [each for each in imports if cluster in remembered(each)]
        shared = [each for each in imports if len(remembered(each)) > 1]
        imports = [each for each in imports if len(remembered(each)) == 1]
        names = set(map(name_of, imports))
        services, slices = [each for each in services if import_of(each) in names], []
    if (imports or shared or services or slices) and await cilium_runs_mcs():
        # Its operator adopts the imports, their derived Services and those Services' local slices.
        adopted = {name_of(each) for each in services if _has_derived_name(each)}
        imports, shared = [], []
        services = [each for each in services if name_of(each) not in adopted]
        slices = [each for each in slices if service_of(each) not in adopted]

    def listed(resource: Resource[T], obj: T, detail: str) -> Leftover:
        found = of_object(client, resource, obj, cluster or "", detail)
        return found._replace(name=listed_name(obj))

    return [
        *(_export_in(client, each, cluster or "") for each in shared),
        *(of_object(client, IP_ADDRESSES, each, detail="kept for an import") for each in holds),
        *(of_object(client, SERVICE_IMPORTS, each, cluster or "") for each in imports),
        # A running daemon would make an import's Service again for as long as the import exists.
        *(
            listed(SERVICES, each, "carrier" if carried_by(each) else "derived")._replace(last=True)
            for each in services
        ),
        *(listed(ENDPOINT_SLICES, each, "local backends") for each in slices),
    ]


def _has_derived_name(service: Service) -> bool:
    """Whether this is an import's Service, under the name that Cilium's operator looks for."""
    imported = import_of(service)
    return imported is not None and service.metadata.name == derived_name(*imported)


def _export_in(client: Client, imported: ServiceImport, cluster: str) -> Leftover:
    """A Leftover that removes one cluster's stored export from an import that others share."""
    meta = imported.metadata
    notes = meta.annotations | {DEPARTED_ANNOTATION: " ".join([*departed(imported), cluster])}

    async def forget() -> None:
        await client.update(
            SERVICE_IMPORTS, replace(imported, metadata=replace(meta, annotations=notes))
        )

    return Leftover("export", meta.namespace, meta.name, cluster, "the import stays", forget)


async def _marked(client: Client, resource: Resource[T], selector: str = "") -> list[T]:
    try:
        return list(filter(is_marked, await existing(client, resource, selector)))
    except ApiError as error:
        if error.code not in (403, 404):  # as in an installation that never had this on
            raise
        return []
