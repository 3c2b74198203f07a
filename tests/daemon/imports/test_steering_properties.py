"""Random histories of verdicts, drains, tiers, shares, Pods and restarts, written in any order."""

import random
import time

import pytest

from clustermesh.read.store.view import Cause, Problem
from daemon.imports.rules import FAILOVER, MIN_READY, SHARE
from daemon.imports.steering import routing
from daemon.local.annotations import GLOBAL, SYNC_SLICES
from kube.types import ServicePort, ServiceSpec
from tests.daemon.imports.world import World

PEERS = ("east", "west", "north")
BLOCKS = {"local": 9, "east": 1, "west": 2, "north": 3}
PORTS, FAMILIES = ("http", "admin"), ("IPv4", "IPv6")


def family_of(address):
    return "IPv6" if ":" in address else "IPv4"


class History:
    def __init__(self, directory, seed, varied):
        self.random = random.Random(seed)
        self.world = World(directory, PEERS)
        self.pods = {name: set() for name in BLOCKS}
        self.ports, self.varied = {}, varied
        ports, cluster_ip = tuple(ServicePort(80, name) for name in PORTS), ["None", "10.96.0.9"]
        self.spec = ServiceSpec(cluster_ip=cluster_ip[seed % 2], ip_families=FAMILIES, ports=ports)
        self.world.annotate({GLOBAL: "true", SYNC_SLICES: "true"}, self.spec)
        self.modes = dict.fromkeys(PEERS, "Active")
        self.tiers, self.minimum = [], 1
        self.unreachable, self.declared, self.graceless = set(), set(), set()
        for cluster in BLOCKS:
            self.scale(cluster)
        self.restart()

    def scale(self, cluster=None):
        cluster = cluster or self.random.choice(list(BLOCKS))
        count = self.random.choice([0, 0, 1, 3])
        forms, ports = ["10.{}.0.{}", "fd00:{}::{}"], PORTS
        if self.varied:
            forms, ports = (
                self.random.sample(x, self.random.randint(1, 2)) for x in (forms, ports)
            )
        pods = {form.format(BLOCKS[cluster], n + 1) for form in forms for n in range(count)}
        self.pods[cluster], self.ports[cluster] = pods, ports
        if cluster == "local":
            self.world.run_locally(*pods, ports=ports)
        else:
            self.world.put(cluster, *pods, ports=ports)

    def reorder(self):
        names = self.random.sample([*BLOCKS, "*"], self.random.randint(0, 5))
        self.tiers = []
        for name in names:
            if not self.tiers or self.random.random() < 0.7:
                self.tiers.append([])
            self.tiers[-1].append(name)
        self.minimum = self.random.randint(1, 4)
        order = {FAILOVER: " > ".join(map(", ".join, self.tiers))} if names else {}
        opt_in = {GLOBAL: "true", SYNC_SLICES: "true"}
        limited = self.random.sample(list(BLOCKS), self.random.choice([0, 0, 1, 2]))
        shares = ",".join(f"{name}={self.random.choice([1, 10, 50])}%" for name in limited)
        rules = {MIN_READY: str(self.minimum), SHARE: shares, **order}
        self.world.annotate(opt_in | rules, self.spec)

    def set_mode(self, modes=("Active", "Drained", "Blocked"), among=PEERS):
        cluster = self.random.choice(among)
        self.modes[cluster] = self.random.choice(modes)
        grace, share = self.random.choice(["0s", "1h"]), self.random.choice([None, None, 5, 100])
        (self.graceless.add if grace == "0s" else self.graceless.discard)(cluster)
        self.world.set_policy(cluster, mode=self.modes[cluster], grace_period=grace, share=share)

    def cut_or_heal_pods(self):
        self.unreachable ^= {cluster := self.random.choice(PEERS)}
        self.world.set_reachable(cluster, cluster not in self.unreachable)

    def declare_or_end_drain(self):
        self.declared ^= {cluster := self.random.choice(PEERS)}
        self.world.health.set_declared_drain(cluster, "" if cluster in self.declared else None)

    def drain_or_undrain(self):
        if unblocked := [cluster for cluster in PEERS if self.modes[cluster] != "Blocked"]:
            self.set_mode(("Active", "Drained"), unblocked)

    def fail_or_recover(self):
        peer = self.world.peers[self.random.choice(PEERS)]
        if peer.view.problem:
            peer.listed(peer.view.table, time.monotonic())
        else:
            peer.set_problem(Problem(Cause.UNREACHABLE, "cut"))

    def restart(self):
        self.world.restart()
        self.world.confirm()

    def writes(self):
        for _ in range(50):
            if not self.world.told:
                return
            yield from self.world.sync(self.random.choice(sorted(self.world.told)))
        raise AssertionError("it does not settle")

    def permitted(self):
        named = {name for tier in self.tiers for name in tier}
        in_tier = {c for c in PEERS if not named or c in named or "*" in named}
        return {cluster for cluster in in_tier if self.modes[cluster] != "Blocked"}

    def of(self, clusters):
        return {address for cluster in clusters for address in self.pods[cluster]}

    def served_by(self, addresses):
        """The ports and families that these addresses serve."""
        return {
            (port, family_of(address))
            for cluster, pods in self.pods.items()
            for address in pods & addresses
            for port in self.ports[cluster]
        }


@pytest.mark.parametrize("varied", [False, True], ids=["alike", "ports and families differ"])
@pytest.mark.parametrize("failback_delay", [0, 10])
async def test_no_mix_leaves_a_port_or_family_without_a_ready_endpoint_while_a_source_has_one(
    tmp_path, monkeypatch, failback_delay, varied
):
    monkeypatch.setattr(routing, "FAILBACK_DELAY", failback_delay)
    for seed in range(40):
        history = History(tmp_path, seed, varied)
        gentle = [history.drain_or_undrain, history.fail_or_recover]
        gentle += [history.restart, history.reorder]
        gentle += [history.cut_or_heal_pods, history.declare_or_end_drain]
        list(history.writes())
        for _ in range(25):
            had = history.served_by(history.world.ready())
            change = history.random.choice([*gentle, history.scale, history.set_mode])
            change()
            sources = history.permitted() | {"local"}
            possible = history.served_by(history.of(sources))
            for _ in history.writes():
                if change in gentle:  # not even between two writes
                    assert had & possible <= history.served_by(history.world.ready()), seed

            check_at_rest(history, sources, failback_delay, seed)
        history.world.set_leading(False)


def check_at_rest(history, sources, failback_delay, seed):
    ready, serving = history.world.ready(), history.world.serving()
    assert ready <= history.of(sources), seed
    assert history.served_by(ready) == history.served_by(history.of(sources)), seed
    assert ready <= serving, seed
    stale = {name for name, peer in history.world.peers.items() if peer.view.problem}
    drained = history.declared | {c for c, mode in history.modes.items() if mode == "Drained"}
    reachable = sources - history.unreachable

    def only_for_what_they_lack(addresses, others):
        covered = history.served_by(history.of(others))
        return all(history.served_by({address}) - covered for address in addresses)

    assert only_for_what_they_lack(serving & history.of(history.unreachable), reachable), seed
    if not failback_delay:
        healthy = reachable - stale - drained
        assert only_for_what_they_lack(ready & history.of(drained), healthy), seed
        past_grace = history.of(drained & history.graceless)
        assert only_for_what_they_lack(serving & past_grace, healthy), seed
    # Only a verdict or a grace period that is over stops a reserve.
    may_stop = history.unreachable | (drained & history.graceless)
    assert history.of(sources - may_stop) <= serving, seed
