"""Asks the apiserver what it serves, and what it would allow. The questions change nothing."""

import asyncio
from collections.abc import Iterable
from typing import Any

import msgspec

from daemon.doctor.permissions import Rule
from kube.client import Client, decode
from kube.errors import ApiError
from kube.types import Model, Object, ObjectMeta, Resource, T


class _Answer(Model, frozen=True):
    allowed: bool = False


class _Review(Object, frozen=True):
    spec: dict[str, Any] = {}
    status: _Answer = _Answer()


class _Served(msgspec.Struct):
    name: str


class _Discovery(msgspec.Struct):
    resources: list[_Served] = []


_OWN_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews", _Review)
_REVIEWS = Resource("authorization.k8s.io/v1", "subjectaccessreviews", _Review)


async def serves(client: Client, resource: Resource[T]) -> bool:
    try:
        body = await client.request("GET", f"/apis/{resource.group_version}")
    except ApiError as error:
        if error.code == 404:
            return False
        raise
    return _Served(resource.plural) in decode(body, _Discovery).resources


async def denied(
    client: Client,
    rules: Iterable[Rule],
    *,
    namespace: str = "",
    name: str = "",
    account: str | None = None,
) -> list[Rule]:
    """The part of `rules` that we lack, or that `account` (NAMESPACE/NAME) does.

    `namespace` and `name` narrow the question to one object. Raises ApiError.
    """

    async def allows(rule: Rule, verb: str) -> bool:
        resource, _, subresource = rule.resource.partition("/")
        attributes = {
            "group": rule.group,
            "resource": resource,
            "subresource": subresource,
            "verb": verb,
            "namespace": namespace,
            "name": "" if verb == "create" else name,  # a create is authorized without one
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
