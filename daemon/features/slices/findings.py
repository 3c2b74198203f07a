"""Findings about slices that cannot be written, or that something else keeps rewriting."""

from collections.abc import Iterator

from daemon.features.slices.controller import ADVICE, SliceController
from daemon.imports.pairs import Pair
from daemon.imports.reasons.names import explain_command, shown_target, without_hash
from daemon.local.services import LocalServices
from daemon.runtime.findings import RUN_DOCTOR, Finding, counted, failure
from kube.errors import ApiError


def write_problems(slices: SliceController, local: LocalServices, pair: Pair) -> Iterator[Finding]:
    """What keeps one pair's slices from being written."""
    if error := slices.controller.errors.get(pair):
        message = f"the last write failed, and is being retried: {error}"
        message = without_hash(message, shown_target(local, pair.name).imported)
        yield failure("writes", "WriteFailed", message, _fix(error, pair.namespace))
    if slices.second_writers.pause_left(pair):
        message = "something else keeps rewriting these slices, so repairs are paused"
        yield failure("writes", "SecondWriter", message, f"To stop it, {ADVICE}.")


def all_write_problems(slices: SliceController, local: LocalServices) -> Iterator[Finding]:
    """A summary of the write problems of all pairs, for `status`."""
    if errors := slices.controller.errors:
        pair, error = next(iter(errors.items()))
        name = "/".join(local.shown_name(pair.name))
        message = f"{counted(len(errors), 'pair')} failing, such as {name}: {error}"
        message = without_hash(message, shown_target(local, pair.name).imported)
        fix = f"See why:{explain_command(local, pair.name)}"
        yield failure("writes", "WriteFailed", message, fix)
    if paused := slices.second_writers.paused():
        message = f"something else keeps rewriting the slices of {counted(paused, 'pair')}"
        yield failure("writes", "SecondWriter", message, f"To stop it, {ADVICE}.")


def _fix(error: Exception, namespace: str) -> str:
    if not isinstance(error, ApiError):
        return "This is a bug. The daemon's log has its traceback."
    if "quota" in str(error):
        return f"Raise the quota:\n  kubectl -n {namespace} describe resourcequota"
    if "webhook" in str(error) or "AdmissionPolicy" in str(error):
        return "Have that admission rule let the daemon's EndpointSlices through."
    if error.code in (401, 403):
        return "Grant what the daemon's account lacks. This lists it:" + RUN_DOCTOR
    if error.code in (0, 429) or error.code >= 500:
        return "Check the apiserver's health and load."
    return "The apiserver's message names what it refuses."
