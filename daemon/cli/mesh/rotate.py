"""`rotate`: prints the plan, the progress, and the Peers that others must apply."""

from collections.abc import Sequence

from msgspec.structs import replace

from daemon.admin.mesh import rotate, rotation_plan
from daemon.admin.mesh.clusters import MeshError
from daemon.admin.mesh.peers import manifest
from daemon.admin.mesh.rotation_plan import Member, Stage
from daemon.cli.mesh.session import (
    go_ahead,
    print_document,
    print_plan,
    print_progress,
    session,
)
from daemon.cli.options.rotate import RotateOptions
from daemon.cli.output import print_line
from daemon.runtime.findings import Severity, some


def replace_authorities(options: RotateOptions) -> None:
    with session(options, need_all=False) as opened:
        clusters, unreachable = opened.clusters, opened.unreachable
        members = opened.run(rotate.check(clusters, unreachable, options.namespace))
        opened.report(replace(each, severity=Severity.WARNING) for each in unreachable)
        print_plan({member.context: _steps(member, members) for member in members})
        if not go_ahead(options, "Replace these CAs?"):
            return
        reached = opened.run(rotate.carry_out(clusters, members, options.timeout, print_progress))
        _print_peers_to_hand_over(reached)
        # While a given cluster is away the annotations stay, or the next run would start over.
        if problems := [*rotate.why_unfinished(reached), *unreachable]:
            raise MeshError(*problems)
        opened.run(rotate.conclude(clusters, reached))
        replaced = [each.name for each in reached if each.stage is Stage.REPLACED]
        print_line(f"The rotation is complete for {some(replaced or ['every cluster'], 10)}.")


def _steps(member: Member, members: Sequence[Member]) -> list[str]:
    if member.stage is not Stage.IDLE:
        steps = [f"continue the rotation that is under way ({member.stage.value})"]
    elif member in rotation_plan.to_start(members):
        steps = [f"replace the CA {member.identity.data.signing[:16]} with a new one"]
    else:
        return ["keep its CA, since this run only finishes an earlier one"]
    holders = [
        each.context
        for each in members
        if (peer := each.peers.get(member.name)) and not rotation_plan.is_from_git(peer)
    ]
    if holders:
        steps.append(f"update the Peer {member.name} in {some(holders, 10)}")
    if others := rotation_plan.out_of_reach(member, members):
        steps.append(f"print that Peer for {some(others, 10)}, where this command cannot write it")
    return steps


def _print_peers_to_hand_over(members: Sequence[Member]) -> None:
    for member in members:
        others, waiting = rotation_plan.out_of_reach(member, members), None
        if member.stage is Stage.OFFERED:
            waiting = rotation_plan.waiting_for(member)
            others = [name for name in others if name in waiting]
        if others and member.stage in (Stage.OFFERED, Stage.REPLACED):
            effect = "trust the new CA" if waiting else "stop trusting the old CA"
            print_document(
                manifest(member.name, rotation_plan.spec_to_hand_over(member, members)),
                f"Apply this in {some(others, 10)}, or in the Git repository that has it, "
                f"to {effect}.",
            )
            print_line("...")  # this ends the YAML document
