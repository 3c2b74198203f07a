"""How a fix's commands get the user's contexts, kubeconfig and flags."""

import shlex

import pytest

from daemon.cli.fixes import Access, pasteable
from daemon.runtime.findings import CURRENT_CONTEXT

FLAGS = {"--lease-namespace": "mesh", "--output": "json"}
USER = Access("prod east", "/my/config", {"east": "prod east", "west": "gke_west"}, FLAGS)
HERE = "--kubeconfig /my/config --context 'prod east'"


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("kubectl get peers", f"kubectl {HERE} get peers"),
        (
            "kubectl --context west get peers",
            "kubectl --kubeconfig /my/config --context gke_west get peers",
        ),
        ("helm list", "helm --kubeconfig /my/config --kube-context 'prod east' list"),
        ("kubectl config get-contexts", "kubectl --kubeconfig /my/config config get-contexts"),
        ("clustermesh-sync status", f"clustermesh-sync status {HERE} --lease-namespace mesh"),
        ("clustermesh-sync unblock west", f"clustermesh-sync unblock west {HERE}"),
        (
            f"clustermesh-sync join --context {CURRENT_CONTEXT} --context west",
            f"clustermesh-sync join {HERE} --context gke_west",
        ),
        (
            "clustermesh-sync crds | kubectl apply -f -",
            f"clustermesh-sync crds | kubectl {HERE} apply -f -",
        ),
        (
            """kubectl patch x -p '{"a": "b | c"}'""",
            f"""kubectl {HERE} patch x -p '{{"a": "b | c"}}'""",
        ),
    ],
)
def test_a_command_gets_the_users_way_to_its_cluster(written, printed):
    assert pasteable(f"Do this:\n  {written}", USER) == f"Do this:\n  {printed}"


def test_a_cluster_without_a_context_is_named_and_never_gets_another_clusters():
    fix = "See:\n  kubectl --context north get peers"
    _, command, remark = pasteable(fix, Access("east")).split("\n")
    assert command == "  kubectl --context north get peers"
    assert remark.startswith("That is for the cluster north.")


def test_a_daemons_address_is_not_used_for_another_cluster():
    access = Access(flags={"--debug-address": "127.0.0.1:1"})
    fix = "  clustermesh-sync status\n  clustermesh-sync status --context west"
    own, other, _ = pasteable(fix, access).split("\n")
    assert own == "  clustermesh-sync status --debug-address 127.0.0.1:1"
    assert other == "  clustermesh-sync status --context west"


def test_without_flags_a_fix_stays_as_it_is():
    fix = f"Add:\n    a {{\n    }}\nThen:\n  clustermesh-sync rotate --context {CURRENT_CONTEXT}"
    assert pasteable(fix, Access()) == fix


@pytest.mark.parametrize("context", ["a b", "$(id)", "it's", "a;b", "`id`", "|"])
def test_a_contexts_name_stays_one_word(context):
    printed = pasteable("  kubectl version", Access(context))
    assert printed == f"  kubectl --context {shlex.quote(context)} version"


def test_a_command_in_a_sentence_is_completed_unless_it_is_only_mentioned():
    text = "Use `helm upgrade`, or run `clustermesh-sync block west{}`."
    assert pasteable(text.format(""), Access("east")) == text.format(" --context east")
