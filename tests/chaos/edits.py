"""Faults that are edits of imports and aliases. Aliases and tiers stay as they are left."""

import asyncio
import itertools
import random
from contextlib import suppress

from kube.errors import ApiError
from kube.mcs import DERIVED_SERVICE_ANNOTATION
from lab.clients import objects
from lab.waiting import until
from tests.chaos.cilium import (
    EDIT,
    SECONDS_ALLOWED,
    imported_yet_exported,
    present,
    with_imported_endpoints,
)
from tests.chaos.exports import ALIASES, EXPORTED_HERE, NAMES, NAMESPACE
from tests.support.cilium_models import GLOBAL_KEYS
from tests.support.importing import IMPORT, VERSION
from tests.support.steering import FAILOVER
from tests.support.waits import eventually

_ORDERS = (None, "local > *", "west > local > *", "east > north, west > *", "west", "north > local")
_STEPS = 6
_edits = itertools.count()


def alias(name, imported):
    annotations = {objects.GLOBAL: None, objects.SYNC_SLICES: None, IMPORT: imported}
    return objects.global_service(
        NAMESPACE, name, headless=False, annotations=annotations, clusterIP=ALIASES[name]
    )


async def make_aliases(api):
    for name, imported in zip(ALIASES, EXPORTED_HERE, strict=True):
        await api.apply(alias(name, imported))


async def change_aliases(site, seconds):
    """Makes, retargets and removes them. One is removed by losing its annotation."""
    rng, api = random.Random(seconds), site.plane.api
    for step in range(_STEPS):
        if step % 3 == 0:
            name = rng.choice(list(ALIASES))
        changed = alias(name, None if step == 0 else rng.choice(NAMES))
        # The apiserver may be down on purpose, so each write is repeated until it has an answer.
        if step == 3:
            await eventually(lambda c=changed: api.delete(c), None, timeout=180)
        else:
            await eventually(lambda c=changed: api.apply(c), timeout=180)
        await asyncio.sleep(seconds / _STEPS)


async def change_tiers(site, seconds):
    rng = random.Random(seconds)
    for _ in range(_STEPS):
        names = rng.choice(EXPORTED_HERE), rng.choice(NAMES)
        targets = [_named(VERSION, "ServiceImport", name) for name in names]
        for target in (*targets, _named("v1", "Service", rng.choice(list(ALIASES)))):
            with suppress(ApiError):  # It may not exist just now.
                await _annotate(site, target, {FAILOVER: rng.choice(_ORDERS)})
        await asyncio.sleep(seconds / _STEPS)


async def make_global(site, seconds, *, seconds_allowed=None):
    """Adds each spelling of Cilium's annotation to an import's Service, and to an alias.

    The daemon must take it off the former. It stays on the alias until that exports no peer.
    """
    rng, api = random.Random(seconds), site.plane.api

    async def harmless(name):
        assert imported_yet_exported(await present(api), name) == []

    for key in GLOBAL_KEYS:
        imports = await eventually(
            lambda: api.items(VERSION, "ServiceImport", NAMESPACE), timeout=180
        )
        services = [each["metadata"]["annotations"][DERIVED_SERVICE_ANNOTATION] for each in imports]
        # An edit proves something only on a Service that has a peer's endpoints to leak.
        filled = with_imported_endpoints(await eventually(lambda: present(api), timeout=180))
        for names in (services, list(ALIASES)):
            name = rng.choice([each for each in names if each in filled] or names)
            target = _named("v1", "Service", name)
            edit = {key: "true", EDIT: str(next(_edits)), SECONDS_ALLOWED: seconds_allowed}
            with suppress(ApiError):  # It may not exist just now.
                await _annotate(site, target, edit)
            # The daemon's relays run in this process, so frequent listings would slow it down.
            await asyncio.sleep(0.5)
            await eventually(lambda n=name: harmless(n), None, timeout=180, period=0.5)
            if name in ALIASES:
                await until(lambda t=target, k=key: _removed(site, t, k), "the apiserver", 180)
            await asyncio.sleep(seconds / 4)


async def _removed(site, target, key):
    try:
        return await _annotate(site, target, {key: None})
    except ApiError as error:
        return error.code == 404


def _named(version, kind, name):
    return {"apiVersion": version, "kind": kind, "metadata": {"namespace": NAMESPACE, "name": name}}


async def _annotate(site, target, annotations):
    return await site.plane.api.patch(target, {"metadata": {"annotations": annotations}})
