"""Checks RBAC permissions with access reviews, which the apiserver does not store."""

import asyncio
from collections.abc import Iterable
from typing import Any

from daemon.runtime.feature import Permission
from kube.api.client import Client
from kube.types import Model, Object, ObjectMeta, Resource


class _Answer(Model, frozen=True):
    allowed: bool = False


class _Review(Object, frozen=True):
    spec: dict[str, Any] = {}
    status: _Answer = _Answer()


_OWN_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews", _Review)
_REVIEWS = Resource("authorization.k8s.io/v1", "subjectaccessreviews", _Review)


async def denied(
    client: Client, rules: Iterable[Permission], account: str | None = None
) -> list[Permission]:
    """Returns the permissions in `rules` that we lack, or that `account` (NAMESPACE/NAME) lacks."""

    async def allows(rule: Permission, verb: str) -> bool:
        resource, _, subresource = rule.resource.partition("/")
        attributes = {
            "group": rule.group,
            "resource": resource,
            "subresource": subresource,
            "verb": verb,
            "namespace": rule.namespace or "",
            "name": "" if verb == "create" else rule.name,  # a create is authorized without one
        }
        review = _Review(ObjectMeta(), {"resourceAttributes": attributes, **_subject(account)})
        return (await client.create(_REVIEWS if account else _OWN_REVIEWS, review)).status.allowed

    missing = []
    for rule in rules:
        answers = await asyncio.gather(*(allows(rule, verb) for verb in rule.verbs))
        if verbs := tuple(verb for verb, yes in zip(rule.verbs, answers, strict=True) if not yes):
            missing.append(rule._replace(verbs=verbs))
    return missing


def _subject(account: str | None) -> dict[str, object]:
    if account is None:
        return {}
    namespace, name = account.split("/")
    all_accounts = "system:serviceaccounts"
    return {
        "user": f"system:serviceaccount:{namespace}:{name}",
        "groups": [all_accounts, f"{all_accounts}:{namespace}", "system:authenticated"],
    }
