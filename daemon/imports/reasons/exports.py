"""Explains why a peer's exports cannot be read, when its services can."""

from clustermesh.read.store.view import Cause, Problem
from daemon.imports.reasons.fixes import problem_fix
from daemon.runtime.findings import Finding, failure

_FIXES = {
    Cause.DENIED: "In {cluster}, let our etcd user's role read that prefix.",
    Cause.NO_MARKER: (
        "The peer has not finished publishing its exports. In {cluster}, run "
        "`clustermesh-sync doctor` in the exporter's pod, "
        "or with Cilium read the log of clustermesh-apiserver."
    ),
}


def exports_problem(cluster: str, problem: Problem, *, is_member: bool = False) -> Finding:
    message = f"its exports may be out of date, and none is removed: {problem.message}"
    fix = "" if is_member else _FIXES.get(problem.cause, "").format(cluster=cluster)
    fix = fix or problem_fix(problem, cluster, is_member=is_member)
    return failure("exports", problem.cause, message, fix)
