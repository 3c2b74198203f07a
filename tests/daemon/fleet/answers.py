"""Answers of three healthy clusters, which a test then spoils."""

from daemon.debug.v1 import debug_pb2 as pb
from daemon.diagnostics.no_answer import NoAnswerError
from daemon.fleet.model import Answer
from daemon.fleet.services import ServiceTable
from daemon.fleet.snapshot import fleet_of

NAMES = "east", "west", "north"


class Answers:
    """Each cluster's context is `kind-` and its name."""

    def __init__(self, names=NAMES):
        self.table, self.errors = ServiceTable(), {}
        self.statuses = {name: _status(name, names) for name in names}

    def link(self, reader, peer):
        return next(each for each in self.statuses[reader].clusters if each.name == peer)

    def fail_etcd(self, reader, peer, reason):
        link = self.link(reader, peer)
        link.state = "stale"
        link.problem.CopyFrom(pb.Step(level=pb.LEVEL_ERROR, reason=reason, detail="why", fix="do"))

    def fail_pods(self, reader, peer, verdict="unreachable"):
        self.link(reader, peer).pod_network.verdict = verdict

    def silence(self, name, reason):
        self.errors[name] = NoAnswerError("why", reason=reason)

    def serve(self, importer, name, reason="", source="", ready=1, **flags):
        """Has one cluster report the Service `name`, with a problem if given a reason."""
        state = pb.ServiceState(
            namespace="shop", name=name, kind="global", ready_endpoints=ready, **flags
        )
        if reason:
            level = pb.LEVEL_WARNING if ready else pb.LEVEL_ERROR
            state.problem.CopyFrom(pb.Step(level=level, reason=reason, cluster=source))
        return self.table.update(f"kind-{importer}", [state])

    def fleet(self, asked=None, *, optional=False):
        answers = [
            Answer(
                f"kind-{name}",
                None if name in self.errors else self.statuses[name],
                self.errors.get(name),
                optional=optional,
            )
            for name in asked or self.statuses
        ]
        return fleet_of(answers, self.table)

    def problems(self, asked=None):
        return [(each.reason, each.cluster) for each in self.fleet(asked).problems]


def _status(name, names):
    def views(of):
        return [pb.PeerView(name=n, state="ready", pods="reachable") for n in names if n != of]

    peers = [
        pb.Cluster(
            name=peer,
            state="ready",
            mode="Active",
            joined=True,
            etcd_round_trip_seconds=0.002,
            pod_network=pb.PodNetwork(verdict="reachable", round_trip_seconds=0.001),
            member=pb.MemberRecord(peers=views(peer)),
        )
        for peer in names
        if peer != name
    ]
    replica = pb.Replica(cluster_name=name, role=pb.ROLE_LEADER, identity=name, ready=True)
    return pb.ListClustersResponse(replica=replica, clusters=peers, exporter_live=True)
