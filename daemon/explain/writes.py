"""Whether a pair's slices hold what was decided, and if not, what keeps them from it."""

from collections import Counter
from collections.abc import Iterator

from daemon.core import Core
from daemon.explain.steps import Level, Step, counted, passed, some
from daemon.sync.decision import Action, Decision
from daemon.sync.pairs import Pair
from daemon.sync.rivalry import ADVICE
from kube.reconciler import Plan


def slices_step(core: Core, pair: Pair, decision: Decision, plan: Plan) -> Step | None:
    slices = core.local.slices.group(pair)
    if not slices and not plan:
        return None
    endpoints = [endpoint for slice_ in slices for endpoint in slice_.endpoints]
    ready = sum(endpoint.conditions.ready is not False for endpoint in endpoints)
    names = some(sorted(slice_.metadata.name for slice_ in slices))
    held = f"{counted(len(endpoints), 'endpoint')}, {ready} ready, in {names}" if slices else "none"
    if not plan:
        view = core.mesh.views.get(pair.cluster)
        if decision.action is Action.HOLD or (view and view.problem):
            return Step("slices", Level.NOTE, "Kept", f"{held}; kept until there is news")
        return passed("slices", held)
    verbs = Counter(write.verb for write in plan)
    detail = f"{held}; still to {', '.join(f'{verb} {count}' for verb, count in verbs.items())}"
    if any(obstacles(core, pair)):
        return Step("slices", Level.NOTE, "WritesPending", detail)  # the next step says why
    if core.options.dry_run:
        fix = "Run the daemon without --dry-run."
        return Step("slices", Level.ERROR, "DryRun", f"{detail}, but this is a dry run", fix)
    if core.parts.leading():
        fix = "Ask again in a moment. If this lasts, see the queue in `clustermesh-sync status`."
    else:
        fix = "If this lasts, ask the leader, which knows why it has not written."
    return Step("slices", Level.WARNING, "WritesPending", detail, fix)


def obstacles(core: Core, pair: Pair) -> Iterator[Step]:
    if error := core.sync.errors.get(pair):
        fix = _write_fix(error.code, str(error), pair.namespace)
        detail = f"the last write failed, and is being retried: {error}"
        yield Step("writes", Level.ERROR, "WriteFailed", detail, fix)
    if core.sync.rivalry.truce_left(pair):
        detail = "something else keeps rewriting these slices, so repairs are paused"
        yield Step("writes", Level.ERROR, "SecondWriter", detail, f"To stop it, {ADVICE}.")


def write_findings(core: Core) -> Iterator[Step]:
    """The same obstacles, summed up for the whole daemon."""
    if errors := core.sync.errors:
        pair, error = next(iter(errors.items()))
        name = "/".join(pair.name)
        detail = f"{counted(len(errors), 'pair')} failing, such as {name}: {error}"
        fix = f"See why:\n  clustermesh-sync explain {name}"
        yield Step("writes", Level.ERROR, "WriteFailed", detail, fix)
    if truces := core.sync.rivalry.truces():
        detail = f"something else keeps rewriting the slices of {counted(truces, 'pair')}"
        yield Step("writes", Level.ERROR, "SecondWriter", detail, f"To stop it, {ADVICE}.")


def _write_fix(code: int, message: str, namespace: str) -> str:
    if "quota" in message:
        return f"Raise the quota:\n  kubectl -n {namespace} describe resourcequota"
    if "webhook" in message or "AdmissionPolicy" in message:
        return "Have that admission rule let the daemon's EndpointSlices through."
    if code in (401, 403):
        return "Grant what the daemon's account lacks. This lists it:\n  clustermesh-sync doctor"
    if code in (0, 429) or code >= 500:
        return "Check the apiserver's health and load."
    return "The apiserver's message names what it refuses."
