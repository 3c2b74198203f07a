"""What holds for any pods and any slices, however they came about."""

import asyncio
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from kube.apply import carry_out
from kube.errors import ApiError
from kube.reconciler import Pod, Verb
from kube.types import WrittenKeys
from tests.support.pods import (
    LABELS,
    OWNER,
    READY,
    UNREADY,
    addresses,
    apply,
    plan_for,
    pod,
    ports,
    service,
    sizes,
    slice_of,
    synced,
)

# Few addresses and port sets, so that duplicates, moves and trades are common.
POOL = {"IPv4": [f"10.0.0.{n}" for n in range(1, 13)], "IPv6": [f"fd00::{n}" for n in range(1, 4)]}
PORT_SETS = [ports(80), ports(81), ports(82), ()]
ODDITIES = [
    {"owner_references": (replace(OWNER, uid="earlier"),)},
    {"owner_references": ()},
    {"labels": LABELS | {"old": "x"}, "managed_fields": WrittenKeys({"old"}, set())},
    {"deletion_timestamp": "2026-01-01T00:00:00Z"},
]


def some_pods(random):
    pool = POOL["IPv4"] + POOL["IPv6"]
    sets = PORT_SETS[: random.randint(1, 4)]
    return [
        Pod(ip, random.choice(sets), random.choice([READY] * 5 + [UNREADY]))
        for ip in random.sample(pool, random.choice([0, 3, 8, 12, 15, 15]))
    ]


def any_slice(random):
    family = random.choice(["IPv4"] * 3 + ["IPv6"])
    members = [Pod(ip, (), READY) for ip in random.choices(POOL[family], k=random.randint(0, 5))]
    meta = random.choice(ODDITIES + [{}] * 10)
    return slice_of(members, random.choice(PORT_SETS), family, **meta)


def live(slices):
    return [each for each in slices if not each.metadata.deletion_timestamp]


def content(slices):
    found = [(e.addresses[0], each.ports, e.conditions) for each in slices for e in each.endpoints]
    return sorted(found, key=lambda item: item[0])


def assert_nothing_is_lost_on_the_way(plan, existing, wanted):
    staying = set(addresses(live(existing))) & {each.ip for each in wanted}
    for done in range(len(plan) + 1):
        assert staying <= set(addresses(live(apply(plan[:done], existing))))


def assert_no_spare_empty_slice(slices):
    for family in POOL:
        own = [each for each in live(slices) if each.address_type == family]
        assert len(own) <= 1 or all(each.endpoints for each in own)


def landed_writes(plan, is_refused):
    landed = []

    async def send(write):
        if is_refused(write):
            raise ApiError("denied", 403)
        landed.append(write)

    loop = asyncio.new_event_loop()
    with closing(loop), suppress(ApiError):
        loop.run_until_complete(carry_out(plan, send))
    return landed


def assert_converges(members, existing, families, limit):
    of = service(ip_families=families)
    wanted = [each for each in members if any(each.ip in POOL[family] for family in families)]
    plan = plan_for(members, existing, of=of, limit=limit)
    after = apply(plan, existing)

    expected = sorted(((p.ip, p.ports, p.conditions) for p in wanted), key=lambda item: item[0])
    assert content(live(after)) == expected
    assert {each.address_type for each in live(after)} == set(families)
    assert plan_for(members, after, of=of, limit=limit) == []
    assert_no_spare_empty_slice(after)
    assert_nothing_is_lost_on_the_way(plan, existing, wanted)
    before = {each.metadata.name: set(addresses([each])) for each in existing}
    for each in live(after):
        assert (each.metadata.labels, each.metadata.owner_references) == (LABELS, (OWNER,))
        # One that was too large already is not split, but it takes no more.
        if len(each.endpoints) > limit:
            assert set(addresses([each])) <= before[each.metadata.name]
    return plan, after


seeds = st.randoms(use_true_random=True)
families = st.sampled_from([("IPv4",), ("IPv4", "IPv6"), ("IPv6",)])
limits = st.integers(1, 6)


@settings(max_examples=1000)
@given(seeds, families, limits)
def test_any_slices_converge_in_one_plan_without_a_gap(random, families, limit):
    existing = [any_slice(random) for _ in range(random.randint(0, 7))]
    assert_converges(some_pods(random), existing, families, limit)


@settings(max_examples=200)
@given(seeds, limits)
def test_a_history_with_interrupted_plans_never_loses_an_endpoint_or_overfills(random, limit):
    slices = []
    for _ in range(6):
        plan, after = assert_converges(some_pods(random), slices, ("IPv4", "IPv6"), limit)
        assert all(len(each.endpoints) <= limit for each in after)
        slices = random.choice([after, apply(plan[: random.randint(0, len(plan))], slices)])


@settings(max_examples=200)
@given(seeds, limits)
def test_an_endpoint_stays_in_its_slice_while_all_ports_do(random, limit):
    def homes(slices):
        return {e.addresses[0]: each.metadata.name for each in slices for e in each.endpoints}

    first = some_pods(random)
    known = {each.ip: each.ports for each in first}
    second = [replace(each, ports=known.get(each.ip, each.ports)) for each in some_pods(random)]
    _, before = assert_converges(first, [], ("IPv4",), limit)
    _, after = assert_converges(second, before, ("IPv4",), limit)
    assert all(homes(before).get(ip, name) == name for ip, name in homes(after).items())


@settings(max_examples=300)
@given(seeds, limits)
def test_a_terminating_service_loses_no_endpoint_for_want_of_a_create(random, limit):
    existing = [any_slice(random) for _ in range(random.randint(0, 7))]
    members = some_pods(random)
    of = service(ip_families=("IPv4", "IPv6"), deleting=True)
    plan = plan_for(members, existing, of=of, limit=limit)
    assert all(write.verb is not Verb.CREATE for write in plan)
    assert_nothing_is_lost_on_the_way(plan, existing, members)


@settings(max_examples=500)
@given(seeds, limits, st.sampled_from([{Verb.CREATE}, {Verb.DELETE}, {Verb.CREATE, Verb.DELETE}]))
def test_refused_writes_lose_no_live_endpoint_and_keep_no_dead_one(random, limit, refused):
    existing = [any_slice(random) for _ in range(random.randint(0, 7))]
    members = some_pods(random)
    plan = plan_for(members, existing, of=service(ip_families=("IPv4", "IPv6")), limit=limit)
    landed = landed_writes(plan, lambda write: write.verb in refused and random.random() < 0.7)
    assert_nothing_is_lost_on_the_way(landed, existing, members)
    assert set(addresses(live(apply(landed, existing)))) <= {each.ip for each in members}


@settings(max_examples=200)
@given(seeds, limits)
def test_whatever_refusals_leave_behind_converges_once_they_end(random, limit):
    both, slices = ("IPv4", "IPv6"), []
    for _ in range(6):
        plan, _ = assert_converges(some_pods(random), slices, both, limit)
        slices = apply(landed_writes(plan, lambda _: random.random() < 0.4), slices)


@pytest.mark.parametrize("last", [[], [pod(2, ports(81))]], ids=["delete", "update"])
def test_a_slice_that_was_emptied_after_a_refusal_is_not_kept(last):
    existing = [slice_of([pod(0)]), slice_of([pod(1)])]
    (refused,) = plan = plan_for([pod(0), *last], existing)
    left = apply(landed_writes(plan, lambda write: write is refused), existing)
    assert sizes(left) == [1, 0]
    assert sizes(synced([pod(0)], left)) == [1]
