"""The `join` command."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout

from daemon.admin.mesh.clusters import in_each
from daemon.admin.mesh.join import corefile, helm, install, ranges
from daemon.admin.mesh.join.connect import connect
from daemon.admin.mesh.join.facts import Request
from daemon.admin.mesh.join.plan import NO_ADDRESS, Plan, Step, plan
from daemon.admin.mesh.join.pod_paths import read_verdicts
from daemon.admin.mesh.join.survey import survey
from daemon.admin.mesh.peers import manifest
from daemon.cli.mesh.pod_paths import print_pod_paths
from daemon.cli.mesh.session import (
    Report,
    go_ahead,
    print_document,
    print_plan,
    print_progress,
    session,
)
from daemon.cli.options.join import JoinOptions
from daemon.cli.output import print_line
from daemon.local.mesh.peer import PeerSpec
from daemon.runtime.findings import counted, some


def join_clusters(options: JoinOptions) -> None:
    """Checks every cluster, shows the plan, asks, and then changes all clusters at once."""
    request = Request(
        names=options.names,
        ids=options.ids,
        pod_cidrs=options.pod_cidrs,
        image=options.image_values,
        etcd_image=options.etcd_image or "",
        service_type=options.service_type or "",
        clusterset=options.clusterset,
        dry_run=options.dry_run,
        for_git=options.output is not None,
    )
    with session(options) as (runner, clusters, _, report):
        runner.run(helm.require_helm())
        facts = runner.run(in_each((each, survey(each, options.namespace)) for each in clusters))
        planned = plan(facts, request, helm.read_chart())
        report.contexts |= {step.name: step.facts.context for step in planned.steps}
        if request.for_git:
            _print_for_git(planned, report)
            return
        pairs = list(zip(clusters, planned.steps, strict=True))
        runner.run(in_each((each, install.check(each, planned, step)) for each, step in pairs))

        print_plan({_title(step): planned.in_words(step) for step in planned.steps})
        report(planned.remarks)
        changed = sum(bool(planned.in_words(step)) for step in planned.steps)
        question = f"Change {counted(changed, 'cluster')}?"
        if (changed or options.dry_run) and not go_ahead(options, question):
            if planned.others:
                print_line(f"These members were not given: {some(list(planned.others), 20)}.")
            return

        work = ((each, install.install(each, step, print_progress)) for each, step in pairs)
        for remarks in runner.run(in_each(work)):
            report(remarks)
        specs = runner.run(connect(clusters, planned, options.timeout, print_progress))
        _print_result(planned, specs)
        names = (step.name for step in planned.steps)
        verdicts = runner.run(read_verdicts(clusters))
        print_pod_paths(dict(zip(names, verdicts, strict=True)), report)
        _print_for_others(planned, specs)


def _title(step: Step) -> str:
    pods = some(step.spec.pod_cidrs) or "unknown ranges"
    return f"{step.facts.context}: name {step.name}, ID {step.spec.cluster_id}, Pods in {pods}"


def _print_result(planned: Plan, specs: Mapping[str, PeerSpec]) -> None:
    names = [step.name for step in planned.steps]
    print_line()
    if len(names) > 1:
        print_line(f"{', '.join(names[:-1])} and {names[-1]} read each other.")
    else:
        print_line(f"{names[0]} is ready for peers.")
    if any(step.dns_edits for step in planned.steps):
        print_line("CoreDNS may take two minutes to load the zone clusterset.local.")


def _print_for_others(planned: Plan, specs: Mapping[str, PeerSpec]) -> None:
    """Prints the Peers that someone else must apply. They come last, to be copied."""
    names = [step.name for step in planned.steps]
    needs = planned.needs_of_others(specs)
    for other, needed in needs.items():
        lack = f"Apply the Peer{'s' * (len(needed) > 1)} {', '.join(needed)} there, from below."
        print_line(f"The member {other} was not given. ", lack if needed else "It needs nothing.")
    wanted = {name for needed in needs.values() for name in needed}
    if len(names) == 1 and not needs:
        print_line(
            "Have the other cluster's team `kubectl apply` this Peer, and apply theirs here."
        )
        wanted = set(names)
    for name in sorted(wanted):
        print_document(manifest(name, specs[name]))


def _print_for_git(planned: Plan, report: Report) -> None:
    """Prints YAML to stdout, and anything else to stderr."""
    for step in planned.steps:
        facts = step.facts
        if step.runs_helm or facts.release:
            where = f"The chart's values for {step.name}, in the namespace {facts.namespace}."
            print_document(step.values, where, *_comments(step))
        if step.service_cidr:
            head = {"apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR"}
            body = {"metadata": {"name": ranges.NAME}}
            spec = {"spec": {"cidrs": list(map(str, step.service_cidr))}}
            print_document(head | body | spec, f"For {step.name}, before the chart.")
    specs = {name: peer.spec for name, peer in planned.others.items()}
    specs |= {step.name: step.spec for step in planned.steps}
    for name, each in sorted(specs.items()):
        if each.ca and each.endpoints:
            print_document(manifest(name, each), "For every cluster.")
        else:
            print_line(f"# {name} has no Peer yet: its CA and its address come with the install.")
            print_line("# Install the chart with its values, and then run this again for the Peer.")
    with redirect_stdout(sys.stderr):
        report(planned.remarks)


def _comments(step: Step) -> list[str]:
    facts, lines = step.facts, []
    if facts.manager and not facts.release:
        lines.append(f"Add them to the values with which {facts.manager} installs it.")
    elif not facts.release and "image" not in step.values:
        lines.append("Add image.repository, or pass --image.")
    address = facts.dns_address or NO_ADDRESS
    for edit in step.dns_edits:
        lines.append(f"Add this to {edit.key} in the ConfigMap kube-system/{edit.config_map}:")
        lines += (f"  {line}" for line in corefile.block(address, edit.text).splitlines())
    if step.dns_edits and not facts.dns_address:
        lines.append(f"{NO_ADDRESS} is the cluster IP that the Service {corefile.SERVICE} gets.")
    return lines
