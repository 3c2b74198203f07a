"""Slice sizes and write counts, in the scenarios that Kubernetes' own reconciler is held to."""

from itertools import accumulate, pairwise

import pytest
from msgspec.structs import replace

from kube.reconciler import Verb, removal
from kube.types import (
    HEADLESS_LABEL,
    MANAGED_BY_LABEL,
    SERVICE_NAME_LABEL,
    EndpointPort,
    WrittenKeys,
)
from tests.support.pods import (
    LABELS,
    OWNER,
    UNREADY,
    addresses,
    apply,
    plan_for,
    pod,
    pods,
    ports,
    service,
    sizes,
    slice_of,
    synced,
    writes,
)

RESERVED = {SERVICE_NAME_LABEL: "bad", MANAGED_BY_LABEL: "bad", HEADLESS_LABEL: "bad"}
OUTDATED_LABEL = {"labels": LABELS | {"old": "x"}, "managed_fields": WrittenKeys({"old"}, set())}
EARLIER_OWNER = (replace(OWNER, uid="earlier"),)


def filled(members, lengths, **arguments):
    bounds = pairwise(accumulate(lengths, initial=0))
    return [slice_of(members[start:end], **arguments) for start, end in bounds]


def added(plan):
    return sum(len(write.added) for write in plan)


def verbs(plan):
    return [write.verb for write in plan]


@pytest.mark.parametrize(
    ("wanted", "before", "limit", "after", "counts"),
    [
        pytest.param(0, [], 100, [0], (1, 0, 0), id="no pods get a placeholder"),
        pytest.param(50, [], 100, [50], (1, 0, 0), id="few pods share a slice"),
        pytest.param(250, [], 100, [100, 100, 50], (3, 0, 0), id="new slices are filled"),
        pytest.param(250, [62, 61], 100, [100, 89, 61], (1, 1, 0), id="the rest joins the fullest"),
        pytest.param(300, [74, 74], 100, [100, 74, 74, 52], (2, 0, 0), id="the rest is not spread"),
        pytest.param(300, [30] * 10, 100, [30] * 10, (0, 0, 0), id="nothing is compacted"),
        pytest.param(250, [], 50, [50] * 5, (5, 0, 0), id="limit 50"),
        pytest.param(250, [], 80, [80, 80, 80, 10], (4, 0, 0), id="limit 80"),
        pytest.param(250, [], 150, [150, 100], (2, 0, 0), id="limit 150"),
        pytest.param(250, [], 250, [250], (1, 0, 0), id="limit 250"),
        pytest.param(250, [], 500, [250], (1, 0, 0), id="limit 500"),
        pytest.param(1, [1], 100, [1], (0, 0, 0), id="a correct slice is left alone"),
        pytest.param(10, [20], 100, [10], (0, 1, 0), id="half go"),
        pytest.param(2, [1], 100, [2], (0, 1, 0), id="one comes"),
        pytest.param(1, [2], 100, [1], (0, 1, 0), id="one goes"),
        pytest.param(0, [2], 100, [0], (0, 1, 0), id="the last slice becomes the placeholder"),
        pytest.param(2, [2, 2], 100, [2], (0, 0, 1), id="an emptied slice goes"),
        pytest.param(21, [20], 10, [20, 1], (1, 0, 0), id="a lowered limit splits nothing"),
    ],
)
def test_slices_have_upstreams_sizes_and_write_counts(wanted, before, limit, after, counts):
    existing = filled(pods(sum(before)), before)
    plan = plan_for(pods(wanted), existing, limit=limit)
    assert (sizes(apply(plan, existing)), writes(plan)) == (after, counts)
    assert added(plan) == max(0, wanted - sum(before))
    assert sum(len(write.removed) for write in plan) == max(0, sum(before) - wanted)
    assert verbs(plan) == sorted(verbs(plan), key=list(Verb).index)


def test_a_placeholder_has_no_ports_and_is_written_once():
    (placeholder,) = synced([])
    assert (placeholder.ports, placeholder.endpoints) == ((), ())
    assert plan_for([], [placeholder]) == []


@pytest.mark.parametrize(
    ("existing", "counts"),
    [
        (slice_of([], (), name="any-name", annotations={"a": "b"}), (0, 0, 0)),
        (slice_of([], **OUTDATED_LABEL), (0, 1, 0)),
        (slice_of([]), (0, 1, 0)),
        (slice_of([], (), **OUTDATED_LABEL), (0, 1, 0)),
        (slice_of([], (), "IPv6"), (1, 0, 1)),
        (slice_of([], (), owner_references=EARLIER_OWNER), (1, 0, 1)),
    ],
    ids=["name", "port and label", "port", "label", "family", "earlier owner"],
)
def test_a_placeholder_is_matched_by_content_and_owner(existing, counts):
    plan = plan_for([], [existing])
    (after,) = apply(plan, [existing])
    assert writes(plan) == counts
    assert (after.ports, after.metadata.labels) == ((), LABELS)
    assert after.metadata.owner_references == (OWNER,)


def test_of_two_placeholders_one_is_deleted():
    assert writes(plan_for([], [slice_of([], ()), slice_of([], ())])) == (0, 0, 1)


def test_the_first_endpoints_take_the_placeholders_slice():
    assert writes(plan_for(pods(3), synced([]))) == (0, 1, 0)


def test_a_new_port_rewrites_each_slice_in_place():
    existing = synced(pods(250))
    plan = plan_for(pods(250, ports(81)), existing)
    after = apply(plan, existing)
    assert (sizes(after), writes(plan), added(plan)) == ([100, 100, 50], (0, 3, 0), 0)
    assert {each.ports for each in after} == {ports(81)}


def test_a_new_port_compacts_small_slices():
    existing = filled(pods(300), [30] * 10)
    plan = plan_for(pods(300, ports(81)), existing)
    assert (sizes(apply(plan, existing)), writes(plan)) == ([100] * 3, (0, 3, 7))


@pytest.mark.parametrize(("labels", "updates"), [({"team": "a"}, 3), (RESERVED, 0)])
def test_a_new_service_label_reaches_every_slice_unless_reserved(labels, updates):
    existing = synced(pods(250))
    plan = plan_for(pods(250), existing, of=service(labels=labels))
    after = apply(plan, existing)
    assert (sizes(after), writes(plan)) == ([100, 100, 50], (0, updates, 0))
    assert [each.metadata.labels for each in after] == [labels | LABELS] * 3


def test_slices_that_are_written_anyway_take_new_endpoints_first():
    existing = filled([pod(index) for index in range(100)], [80, 20])
    wanted = [pod(i) if i % 10 else pod(i, conditions=UNREADY) for i in range(115)]
    plan = plan_for(wanted, existing)
    assert (sizes(apply(plan, existing)), writes(plan), added(plan)) == ([95, 20], (0, 2, 0), 15)


def test_slices_of_another_address_type_are_deleted_last():
    existing = filled(pods(130), [80, 50], family="IP")
    plan = plan_for(pods(130), existing)
    assert sizes(apply(plan, existing)) == [100, 30]
    assert verbs(plan) == [Verb.CREATE] * 2 + [Verb.DELETE] * 2


def test_an_earlier_owners_slice_is_deleted_after_its_replacement_is_made():
    plan = plan_for(pods(1), [slice_of(pods(1), owner_references=EARLIER_OWNER)])
    assert verbs(plan) == [Verb.CREATE, Verb.DELETE]


def test_each_port_set_gets_its_own_slices():
    plan = plan_for([pod(index, ports(8080 + index % 5)) for index in range(300)])
    assert (sizes(apply(plan)), writes(plan)) == ([60] * 5, (5, 0, 0))


def test_the_order_of_ports_does_not_matter():
    both = (EndpointPort("a", 1, "TCP"), EndpointPort("b", 2, "TCP"))
    members = [pod(0, both), pod(1, both[::-1])]
    assert plan_for(members, [slice_of(members, both[::-1])]) == []


def test_a_portless_slice_that_is_read_back_with_null_ports_is_not_rewritten():
    members = [pod(0, ())]
    assert writes(plan_for(members)) == (1, 0, 0)
    assert plan_for(members, [slice_of(members, None)]) == []


@pytest.mark.parametrize(
    ("new_ports", "obsolete", "live", "deleting"),
    [(1, 0, (1, 1, 0), (0, 1, 0)), (1, 1, (0, 2, 0), (0, 2, 0)), (0, 1, (0, 1, 1), (0, 1, 1))],
    ids=["create and update", "create, update and delete", "update and delete"],
)
def test_a_terminating_service_gets_no_new_slice(new_ports, obsolete, live, deleting):
    existing = [slice_of([pod(0), pod(1)])] + [slice_of([pod(2)], ports(81))] * obsolete
    wanted = [pod(0)] + [pod(3, ports(82))] * new_ports
    assert writes(plan_for(wanted, existing)) == live
    assert writes(plan_for(wanted, existing, of=service(deleting=True))) == deleting


def test_a_terminating_slice_is_replaced_and_never_written():
    held = [slice_of(pods(2), deletion_timestamp="2026-01-01T00:00:00Z")]
    assert verbs(plan_for(pods(2), held)) == [Verb.CREATE]
    assert removal(held) == []


def test_an_address_in_two_slices_stays_in_one():
    existing = [slice_of([pod(0), pod(1)]), slice_of([pod(1), pod(2)])]
    plan = plan_for([pod(index) for index in range(3)], existing)
    assert writes(plan) == (0, 1, 0)
    assert addresses(apply(plan, existing)) == ["10.0.0.1", "10.0.0.2", "10.0.0.3"]


def test_a_moving_endpoint_is_added_before_it_is_removed():
    existing = [slice_of([pod(0), pod(1)]), slice_of([pod(2)], ports(81))]
    gain, loss = plan_for([pod(0), pod(1, ports(81)), pod(2, ports(81))], existing)
    assert gain.added == loss.removed == {pod(1).ip}


def test_slices_that_trade_endpoints_cost_one_write_more():
    existing = [slice_of([pod(0), pod(1)]), slice_of([pod(2), pod(3)], ports(81))]
    plan = plan_for([pod(0), pod(1, ports(81)), pod(2), pod(3, ports(81))], existing)
    assert verbs(plan) == [Verb.CREATE, Verb.UPDATE, Verb.DELETE]


def test_a_slice_that_only_waits_for_a_trade_is_not_the_one_replaced():
    existing = [slice_of([pod(2 * n), pod(2 * n + 1)], ports(80 + n)) for n in range(3)]
    wanted = [pod(index, ports(number)) for index, number in enumerate([80, 81, 81, 82, 82, 81])]
    assert writes(plan_for(wanted, existing)) == (1, 2, 1)


def test_one_change_among_5000_is_one_write():
    members = pods(5000)
    existing = synced(members)
    members[2500] = pod(9999)
    assert writes(plan_for(members, existing)) == (0, 1, 0)
