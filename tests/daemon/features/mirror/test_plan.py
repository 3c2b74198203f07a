"""What the comparison with Kubernetes' controller cannot show: write counts, and odd input."""

import msgspec
from msgspec.structs import replace

from daemon.features.mirror.endpoints import Endpoints, contents_of
from daemon.features.mirror.plan import mirror
from tests.daemon.features.mirror.objects import SQL, endpoints, subset

WEB = {"name": "web", "port": 80}


def source(*subsets, **metadata):
    return msgspec.convert(endpoints("shop", "db", *subsets, uid="u1", **metadata), Endpoints)


def plan(obj, existing=()):
    return mirror(obj, contents_of(obj), existing)


def slices_of(obj):
    return [
        replace(write.slice, metadata=replace(write.slice.metadata, name=f"db.{number}"))
        for number, write in enumerate(plan(obj))
    ]


def verbs(obj, existing):
    return [write.verb for write in plan(obj, existing)]


def test_an_invalid_address_is_counted_and_uses_no_quota():
    valid = [f"10.0.{n // 250}.{n % 250 + 1}" for n in range(1000)]
    contents = contents_of(source(subset(["1.2.3", *valid], ["10.9.9.9"])))
    [members] = contents.groups.values()
    assert {each.addresses[0] for each in members} == set(valid)
    assert (contents.invalid, contents.over_limit) == (1, 1)


def test_ports_of_one_name_get_a_slice_each():
    other = {**SQL, "port": 5433}
    slices = slices_of(source(subset(["10.0.0.1"]), subset(["10.0.0.1"], ports=[other])))
    assert sorted([port.port for port in each.ports] for each in slices) == [[5432], [5433]]


def test_order_and_a_targets_revision_cause_no_write():
    def at(revision):
        return {"ip": "10.0.0.1", "targetRef": {"name": "vm", "resourceVersion": revision}}

    [old] = slices_of(source(subset([at("1"), "10.0.0.2"], ports=[SQL, WEB])))
    shuffled = replace(old, endpoints=old.endpoints[::-1], ports=old.ports[::-1])
    assert verbs(source(subset([at("2"), "10.0.0.2"], ports=[WEB, SQL])), [shuffled]) == []


def test_a_slice_is_reused_for_other_ports_but_not_for_another_family():
    existing = slices_of(source(subset(["10.0.0.1"])))
    assert verbs(source(subset(["10.0.0.1"], ports=[WEB])), existing) == ["update"]
    assert verbs(source(subset(["fd00::1"])), existing) == ["create", "delete"]


def test_a_duplicate_slice_is_deleted():
    obj = source(subset(["10.0.0.1"]))
    [first] = slices_of(obj)
    second = replace(first, metadata=replace(first.metadata, name="db.1"))
    assert [(w.verb, w.slice.metadata.name) for w in plan(obj, [second, first])] == [
        ("delete", "db.1")
    ]


def test_an_address_that_changes_slices_is_added_before_it_is_removed():
    before = source(subset(["10.0.0.1", "10.0.0.2"]), subset(["10.0.0.3"], ports=[WEB]))
    after = source(subset(["10.0.0.1"]), subset(["10.0.0.2", "10.0.0.3"], ports=[WEB]))
    writes = plan(after, slices_of(before))
    assert [(w.added, w.removed) for w in writes] == [({"10.0.0.2"}, set()), (set(), {"10.0.0.2"})]


def test_nothing_is_created_for_an_object_that_is_being_deleted():
    assert verbs(source(subset(["10.0.0.1"]), deletionTimestamp="2030-01-01T00:00:00Z"), []) == []
