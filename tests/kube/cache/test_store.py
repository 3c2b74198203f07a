"""The cache never moves backwards, in whatever order listings, events and answers arrive."""

import json

import pytest

from kube.api.decoding import decode
from kube.cache.store import Origin, Store
from kube.types import EndpointSlice, Object, ObjectMeta


def obj(revision, name="a", uid="", group="g"):
    meta = ObjectMeta(name, "shop", uid or name, str(revision), labels={"group": group})
    return Object(meta)


def relist(store, objects, revision):
    store.begin_listing()
    store.finish_listing(objects, revision)


@pytest.fixture
def told():
    return []


@pytest.fixture
def store(told):
    store = Store()
    store.groups = store.index(lambda each: each.metadata.labels["group"])
    relist(store, [obj(9)], 10)
    store.handlers.append(lambda *change: told.append(change))
    return store


def test_a_lagging_watch_does_not_undo_our_writes(store, told):
    for revision in (11, 100):
        store.learn(obj(revision), Origin.WRITE)
    for revision in (11, 100):
        store.observe(obj(revision), deleted=False)
    assert told == [(obj(9), obj(11), Origin.WRITE), (obj(11), obj(100), Origin.WRITE)]
    store.observe(obj(101), deleted=False)
    assert told[2:] == [(obj(100), obj(101), Origin.WATCH)]


def test_a_lagging_watch_does_not_bring_back_what_we_deleted(store, told):
    store.forget(obj(9), Origin.WRITE)
    store.observe(obj(11), deleted=False)
    store.observe(obj(12), deleted=True)
    assert (store.objects, told) == ({}, [(obj(9), None, Origin.WRITE)])


def test_a_late_answer_to_a_read_does_not_bring_back_what_we_deleted(store):
    store.learn(obj(11), Origin.WRITE)
    store.forget(obj(11), Origin.WRITE)
    store.learn(obj(11), Origin.WATCH)
    assert store.objects == {}


def test_an_object_that_leaves_the_selector_and_returns_is_seen_again(store):
    store.forget(obj(9), Origin.WATCH)
    store.observe(obj(11), deleted=True)
    store.observe(obj(12), deleted=False)
    assert store.get("shop", "a") == obj(12)


def test_the_deletion_of_a_namesake_spares_its_successor(store):
    store.learn(obj(13, uid="second"), Origin.WRITE)
    store.observe(obj(12), deleted=True)
    store.forget(obj(9), Origin.WRITE)
    assert store.get("shop", "a") == obj(13, uid="second")


def test_an_answer_older_than_the_listing_is_ignored(store):
    store.learn(obj(8, "b"), Origin.WRITE)
    assert store.get("shop", "b") is None


def test_a_listing_reports_only_differences(store, told):
    relist(store, [obj(9), obj(15, "b")], 20)
    relist(store, [obj(15, "b")], 30)
    assert told == [(None, obj(15, "b"), Origin.LIST), (obj(9), None, Origin.LIST)]


def test_writes_made_during_a_listing_outlive_it(store):
    store.learn(obj(11, "gone"), Origin.WRITE)
    store.begin_listing()
    store.learn(obj(21), Origin.WRITE)
    store.learn(obj(22, "new"), Origin.WRITE)
    store.forget(obj(11, "gone"), Origin.WRITE)
    store.finish_listing([obj(9), obj(11, "gone")], 20)
    assert store.groups["g"] == (obj(21), obj(22, "new"))


def test_an_object_that_left_the_selector_during_a_listing_can_return(store):
    store.begin_listing()
    store.forget(obj(9), Origin.WATCH)
    store.finish_listing([], 20)
    store.observe(obj(21), deleted=False)
    assert store.get("shop", "a") == obj(21)


def test_an_object_made_and_deleted_during_a_listing_is_not_replayed(store):
    store.begin_listing()
    store.learn(obj(21, "b"), Origin.WRITE)
    store.forget(obj(21, "b"), Origin.WRITE)
    store.finish_listing([], 20)
    store.observe(obj(21, "b"), deleted=False)
    assert store.objects == {}


def test_a_listing_newer_than_a_write_made_during_it_wins(store):
    store.begin_listing()
    store.learn(obj(15, "b"), Origin.WRITE)
    store.finish_listing([], 20)
    assert store.objects == {}


def test_a_listing_from_restored_storage_replaces_what_looks_newer(store):
    store.learn(obj(500, "b"), Origin.WRITE)
    relist(store, [obj(3)], 5)
    store.observe(obj(6), deleted=False)
    assert store.groups["g"] == (obj(6),)


def test_an_object_moves_between_groups_and_leaves_no_empty_one(store):
    store.observe(obj(11, group="h"), deleted=False)
    assert {key: store.groups[key] for key in store.groups} == {"h": (obj(11, group="h"),)}
    store.observe(obj(12, group="h"), deleted=True)
    assert list(store.groups) == []


def test_a_first_page_is_announced_once_and_a_failed_listing_leaves_nothing(told):
    store = Store()
    store.handlers.append(lambda *change: told.append(change))
    store.begin_listing()
    store.take_page([obj(3), obj(4, "deleted since")], at_once=True)
    store.begin_listing()
    store.take_page([obj(3)], at_once=True)
    store.finish_listing([obj(3)], 10)
    assert told == [
        (None, obj(3), Origin.LIST),
        (None, obj(4, "deleted since"), Origin.LIST),
        (obj(4, "deleted since"), None, Origin.LIST),
    ]


def test_a_first_page_undoes_no_answer_to_a_request():
    store = Store()
    store.begin_listing()
    store.learn(obj(11), Origin.WRITE)
    store.learn(obj(12, "gone"), Origin.WRITE)
    store.forget(obj(12, "gone"), Origin.WRITE)
    store.take_page([obj(3), obj(4, "gone")], at_once=True)
    assert list(store.objects.values()) == [obj(11)]


def test_a_later_page_changes_nothing_yet_and_holds_no_second_copy(store, told):
    kept = store.take_page([obj(9), obj(11, "new")], at_once=False)
    assert kept == [obj(9), obj(11, "new")]
    assert kept[0] is store.get("shop", "a")
    assert told == []


def test_listed_slices_stay_equal_and_share_what_they_repeat():
    def decoded(name):
        endpoint = {"addresses": ["10.0.0.1"], "conditions": {"ready": True}, "hostname": name}
        text = {
            "metadata": {"name": name, "labels": {"app": "cart"}},
            "addressType": "IPv4",
            "endpoints": [endpoint],
            "ports": [{"port": 80}],
        }
        return decode(json.dumps(text).encode(), EndpointSlice)

    one, other = Store().take_page([decoded("a"), decoded("b")], at_once=False)
    assert (one, other) == (decoded("a"), decoded("b"))
    assert one.ports is other.ports
    assert one.endpoints[0].conditions is other.endpoints[0].conditions
    assert one.metadata.labels["app"] is other.metadata.labels["app"]
