"""Shared caches: their options do not depend on the order of callers, and their scope."""

from itertools import permutations

import pytest

from daemon.runtime.caches import Caches
from kube.cache.store import name_of, service_of
from kube.types import SERVICES, Object, ObjectMeta, Resource
from lab.waiting import background
from tests.support.scene import Namespace
from tests.support.waits import eventually

MISSING = Resource("example.test/v1", "widgets", Object)


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
async def test_a_missing_kind_counts_as_empty_whoever_asked_first(control_plane, order):
    caches, first, second = Caches(control_plane.client), [], []
    options = [
        {},
        {"if_unavailable": first.append, "on_demand": True},
        {"if_unavailable": second.append, "on_demand": True, "required": True},
    ]
    (cache,) = {caches.get(MISSING, **options[each]) for each in order}
    async with background(cache.run()):
        await eventually(cache.synced.is_set)
    assert [error.code for error in first + second] == [404, 404]
    assert (caches.required, caches.essential(), cache.served) == ([cache], [], False)


def test_a_cache_waits_only_if_every_caller_asks_on_demand():
    caches = Caches(None)
    assert not caches.get(SERVICES, on_demand=True).wanted.is_set()
    assert caches.get(SERVICES).wanted.is_set()
    assert caches.get(SERVICES, on_demand=True).wanted.is_set()


@pytest.mark.parametrize(
    "options", list(permutations([{"required": True}, {"if_unavailable": print}]))
)
def test_no_caller_can_make_another_callers_essential_cache_optional(options):
    caches = Caches(None)
    caches.get(SERVICES, **options[0])
    with pytest.raises(ValueError, match="one caller needs services"):
        caches.get(SERVICES, **options[1])


@pytest.mark.parametrize("functions", list(permutations([name_of, service_of])))
def test_each_caller_gets_the_index_of_its_own_function(functions):
    cache = Caches(None).get(SERVICES)
    cache.finish_listing([Object(ObjectMeta("db", "shop", resource_version="1"))], 1)
    indexes = {function: cache.index(function) for function in functions}
    assert (list(indexes[name_of]), list(indexes[service_of])) == ([("shop", "db")], [("shop", "")])
    assert cache.index(name_of) is indexes[name_of]


async def test_a_cache_of_one_namespace_lists_watches_and_reads_no_other(control_plane, namespace):
    caches = Caches(control_plane.client)
    cache = caches.get(SERVICES, namespace=namespace.name)
    assert cache is not caches.get(SERVICES)
    async with Namespace(control_plane) as other:
        await other.service("listed")
        await namespace.service("listed")
        async with background(cache.run()):
            await cache.synced.wait()
            await other.service("watched")
            await namespace.service("watched")
            await eventually(lambda: cache.get(namespace.name, "watched"))
            assert await cache.refresh(other.name, "listed") is None
    assert set(cache.objects) == {(namespace.name, "listed"), (namespace.name, "watched")}
