"""Made-up answers of daemons, which reach the view through the real model."""

import asyncio
import time
from dataclasses import replace

from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import NoAnswerError, Silence
from daemon.fleet.journey import journey_of
from daemon.fleet.model import Answer
from daemon.fleet.services import ServiceTable
from daemon.fleet.snapshot import fleet_of

THREE = ("east", "west", "north")


class Scripted:
    """Stands where the `Follower` does. At first all is well, and each cluster reads all others."""

    def __init__(self, names=THREE, services=("cart", "db", "web")):
        self.changed = asyncio.Event()
        self.changes, self.explanations = [], {}
        self._table = ServiceTable()
        self._answers = {n: Answer(n, _status(n, names), listed=True) for n in names}
        for name in services:
            self.service(name)

    def snapshot(self):
        self.changed.clear()
        now = time.time()
        answers = [replace(a, heard_at=a.heard_at or now) for a in self._answers.values()]
        return replace(fleet_of(answers, self._table), changes=list(self.changes))

    async def explain(self, key):
        answers = {
            name: pb.ExplainServiceResponse(
                replica=self.status(name).replica, verdict=steps[-1], steps=steps
            )
            for name, steps in self.explanations.items()
        }
        return journey_of(key.namespace, key.name, answers)

    def status(self, name):
        """A cluster's status, for the test to edit."""
        self.changed.set()
        return self._answers[name].status

    def link(self, reader, peer):
        return next(each for each in self.status(reader).clusters if each.name == peer)

    def service(self, name, clusters=None, **fields):
        sources = [pb.Source(cluster=each, ready_endpoints=1) for each in self._answers]
        usual = {"ready_endpoints": len(sources), "sources": sources}
        state = pb.ServiceState(namespace="shop", name=name, kind="global", **usual | fields)
        for each in clusters or self._answers:
            self._table.update(each, [state])
        self.changed.set()

    def fall_silent(self, name, seconds, *, down=False):
        error = NoAnswerError("no replica leads", reason=Silence.DOWN) if down else None
        heard_at = time.time() - seconds
        self._answers[name] = replace(self._answers[name], heard_at=heard_at, error=error)
        self.changed.set()

    def cut_pods(self, name):
        for other in set(self._answers) - {name}:
            network = self.link(other, name).pod_network
            network.verdict = "unreachable"
            network.problem.detail = "none of its 4 probe addresses answers"
            network.problem.fix = "Check the routes:\n  clustermesh-sync doctor"


def failure(reason, detail, cluster="", fix="", topic="record"):
    return pb.Step(
        level=pb.LEVEL_ERROR, reason=reason, detail=detail, cluster=cluster, fix=fix, topic=topic
    )


def _status(own, names):
    peers = [
        pb.Cluster(
            name=name,
            state="ready",
            mode="Active",
            etcd_round_trip_seconds=0.0012,
            pod_network=pb.PodNetwork(verdict="reachable", round_trip_seconds=0.034),
        )
        for name in names
        if name != own
    ]
    expiry = pb.Expiry(what="CA", cluster=own)
    expiry.time.FromSeconds(int(time.time()) + (100 + names.index(own)) * 86400 + 3600)
    replica = pb.Replica(cluster_name=own, role=pb.ROLE_LEADER, identity=f"{own}-0", ready=True)
    return pb.ListClustersResponse(replica=replica, clusters=peers, expiries=[expiry])
