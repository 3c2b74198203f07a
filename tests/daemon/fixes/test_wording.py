"""Rules for the text of fixes that need no server."""

import re

import pytest

from clustermesh.read.store.view import Cause
from daemon.imports.reasons.fixes import cause_fix
from tests.daemon.fixes import printed

# Only a peer behind KVStoreMesh, which is Cilium's, has these.
OF_KVSTOREMESH = (Cause.SOURCE_EXPIRED, Cause.SOURCE_UNCONFIRMED)


def test_no_command_has_a_placeholder_or_assumes_a_namespace_or_a_checkout():
    for command, where in printed.commands().items():
        assert re.match(r"(kubectl|helm|clustermesh-sync) ", command), where
        assert not re.search(r"\b[A-Z_]{3,}\b|<\w+>|\{\w*\}|kube-system|helm/", command), where


@pytest.mark.parametrize("is_member", [False, True])
@pytest.mark.parametrize("cause", [each for each in Cause if each not in OF_KVSTOREMESH])
def test_advice_about_cilium_says_that_it_is_only_for_cilium(cause, is_member):
    text = cause_fix(cause, "west", is_member=is_member).partition("\n")[0]
    assert not re.search(r"(?i)cilium|clustermesh.apiserver", re.sub(r"\(with .*?\)", "", text))
