"""The choice among this cluster's own Pods."""

from daemon.local.own_pods import OwnPod, neighbours, pods_in, spread
from kube.types import Conditions, Endpoint, EndpointSlice, ObjectMeta, ObjectReference


def pod(number, node, component="sync", healthy=True):
    return OwnPod(f"10.1.0.{number}", node, component, healthy)


def test_eight_addresses_cover_every_component_and_as_many_nodes_as_they_can():
    pods = [pod(n, f"node-{n // 10}", "dns") for n in range(80)]
    pods += [pod(100, "node-0", "exporter"), pod(101, "node-0")]
    chosen = [each for each in pods if each.address in spread(pods)]
    assert len(chosen) == 8
    assert {each.component for each in chosen} == {"dns", "exporter", "sync"}
    assert len({each.node for each in chosen}) == 6


def test_a_pod_that_is_starting_or_ending_comes_last():
    assert spread([pod(1, "a", healthy=False), pod(2, "a")]) == ("10.1.0.2", "10.1.0.1")


def test_our_node_is_checked_against_other_nodes_where_there_are_any():
    me, beside, far, dead = pod(1, "a"), pod(2, "a"), pod(3, "b"), pod(4, "c", healthy=False)
    assert neighbours([me, beside, far, dead], me.address) == (far.address,)
    assert neighbours([me, beside, dead], me.address) == (beside.address, dead.address)
    assert neighbours([me], me.address) == (me.address,)


def test_a_slice_gives_each_pods_component_node_and_health():
    def endpoint(number, name, **conditions):
        reference = ObjectReference(name=f"{name}-5d8f7c9b6-x2k4q")
        state = Conditions(ready=True, **conditions)
        return Endpoint((f"10.1.0.{number}",), state, node_name="a", target_ref=reference)

    endpoints = (
        endpoint(1, "clustermesh-sync", serving=True),
        endpoint(2, "clustermesh-sync-dns", serving=False),
        endpoint(3, "clustermesh-sync-dns", serving=True, terminating=True),
    )
    assert pods_in([EndpointSlice(ObjectMeta(), "IPv4", endpoints)]) == [
        pod(1, "a", "clustermesh-sync"),
        pod(2, "a", "clustermesh-sync-dns", healthy=False),
        pod(3, "a", "clustermesh-sync-dns", healthy=False),
    ]
