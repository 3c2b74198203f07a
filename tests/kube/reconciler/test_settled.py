from itertools import count

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from kube.reconciler import Node, Options, Pod, Verb, reconcile
from kube.reconciler import settled as module
from kube.reconciler.settled import SettledSlices
from kube.types import Conditions, EndpointPort, ObjectMeta, Service, ServiceSpec

SERVICE = Service(ObjectMeta("web", "shop", "uid"), ServiceSpec(ip_families=("IPv4", "IPv6")))
OPTIONS = Options("manager", max_endpoints=2)
IPS = [f"10.0.0.{n}" for n in range(1, 11)] + [f"fd00::{n}" for n in range(1, 7)]
names = (f"web.{n}" for n in count())


def pod(ip, port=80, ready=True):
    return Pod(ip, (EndpointPort("http", port, "TCP"),), Conditions(ready, ready, False), "node")


def plan_with(settled, service, pods, nodes, slices):
    sources = {pod.ip: (pod, nodes) for pod in pods}

    def to_pods(rest):
        return [pod for pod, _ in rest], nodes

    return settled.reconcile(service, sources, to_pods, [*slices.values()], OPTIONS)


def carry_out(write, slices):
    name = write.slice.metadata.name or next(names)
    if write.verb is Verb.DELETE:
        del slices[name]
    else:
        slices[name] = replace(write.slice, metadata=replace(write.slice.metadata, name=name))


def addresses(slices):
    return {endpoint.addresses[0] for each in slices.values() for endpoint in each.endpoints}


ips = st.sampled_from(IPS)
edits = st.one_of(
    st.tuples(st.just("pod"), st.builds(pod, ips, st.sampled_from([80, 81]), st.booleans())),
    st.tuples(st.just("gone"), ips),
    st.tuples(st.sampled_from(["zone", "label", "tamper", "nothing"]), st.sampled_from("ab")),
)


@given(st.lists(st.lists(edits, max_size=4), max_size=12))
def test_a_plan_made_with_the_shortcut_leaves_nothing_for_a_full_one(rounds):
    service, nodes, slices = SERVICE, {}, {}
    pods = {ip: pod(ip) for ip in IPS}
    settled = SettledSlices()
    for changes in [[], [], *rounds]:
        for kind, value in changes:
            if kind == "pod":
                pods[value.ip] = value
            elif kind == "gone":
                pods.pop(value, None)
            elif kind == "zone":
                nodes = {"node": Node("node", value)}
            elif kind == "label":
                service = replace(service, metadata=replace(service.metadata, labels={"x": value}))
            elif kind == "tamper":
                name = list(slices)[len(slices) // 2]
                slices[name] = replace(slices[name], endpoints=slices[name].endpoints[::2] * 2)
        staying = addresses(slices) & pods.keys()
        for write in plan_with(settled, service, pods.values(), nodes, slices):
            carry_out(write, slices)
            assert staying <= addresses(slices)
        assert reconcile(service, pods.values(), nodes, [*slices.values()], OPTIONS) == []


def test_one_changed_pod_among_many_shows_the_reconciler_two_slices(monkeypatch):
    pods, slices, settled = [pod(f"10.0.0.{n}") for n in range(1, 101)], {}, SettledSlices()
    for _ in range(2):
        for write in plan_with(settled, SERVICE, pods, {}, slices):
            carry_out(write, slices)
    shown = []
    monkeypatch.setattr(
        module, "reconcile", lambda *args: shown.extend(args[3]) or reconcile(*args)
    )

    pods[50] = pod("10.0.1.1")
    plan = plan_with(settled, SERVICE, pods, {}, slices)

    assert [(write.verb, write.added) for write in plan] == [(Verb.UPDATE, {"10.0.1.1"})]
    assert len([each for each in shown if each.endpoints]) == 2
