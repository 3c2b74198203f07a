"""The `leave` command."""

from daemon.admin.mesh import leave
from daemon.admin.mesh.clusters import MeshError, in_each
from daemon.cli.mesh.session import go_ahead, print_plan, print_progress, session
from daemon.cli.options.join import LeaveOptions
from daemon.cli.output import print_line
from daemon.runtime.findings import failure, note, some, warning


def remove_member(options: LeaveOptions) -> None:
    name = options.name
    with session(options, need_all=False) as (runner, clusters, unreachable, report):
        checks = ((each, leave.check(each, name, options.namespace)) for each in clusters)
        parts = runner.run(in_each(checks))
        report(warning(each.subject, each.reason, each.message) for each in unreachable)
        if any(each.doomed for each in parts):
            print_plan(
                {p.cluster.context: [f"delete the Peer {n}" for n in p.doomed] for p in parts}
            )
            report(found for each in parts for found in leave.lasting_peers(each))
            question = f"Remove {name}? It and the others stop using each other's endpoints."
            if go_ahead(options, question):
                runner.run(in_each((p.cluster, leave.carry_out(p, print_progress)) for p in parts))
        else:
            known = sorted({peer for each in parts for peer in each.peers})
            hint = f" There are Peers for {some(known, 10)}." if known else ""
            print_line(f"Nothing to remove: no cluster that answered has a Peer {name}.{hint}")

        if all(each.name != name for each in parts) and any(each.doomed for each in parts):
            message = f"{name} itself was not reached, so it keeps its Peers"
            fix = "If it still runs, run this again with its context, to remove its endpoints too."
            report([note("", "NotReached", message, fix)])
        if missed := leave.not_reached(parts, name):
            message = f"{some(missed, 20)} may still trust {name}, and could not be checked"
            fix = "Run this again with their contexts, or delete the Peer there:" + "".join(
                f"\n  kubectl --context {other} delete peer {name} --ignore-not-found"
                for other in missed
            )
            # It is a failure only if one of them may have been asked for.
            if any(each.subject != name for each in unreachable):
                raise MeshError(failure("", "NotReached", message, fix))
            report([warning("", "NotReached", message, fix)])
