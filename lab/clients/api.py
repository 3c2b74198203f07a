"""A Kubernetes client that uses plain dicts, so that checks do not rely on the types under test."""

from typing import Any
from urllib.parse import urlencode

import msgspec

from kube.api.client import Client
from kube.credentials import Credentials
from kube.errors import ApiError
from lab.pki import Identity

Json = dict[str, Any]

_PLURAL_ENDINGS = {"endpoints": "endpoints", "policy": "policies", "ss": "sses", "us": "uses"}


def client_for(server: str, identity: Identity) -> Client:
    files = (str(identity.ca), str(identity.cert), str(identity.key))
    # The timeouts are long, since all of the lab's servers may be starting at once.
    return Client(
        Credentials(server, *files),
        timeout=60,
        connect_timeout=60,
        resend_after=60,
        user_agent="clustermesh-lab",
    )


def collection(api_version: str, kind: str, namespace: str = "") -> str:
    root = "/api" if api_version == "v1" else "/apis"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}/{api_version}{scope}/{_plural(kind.lower())}"


def _plural(kind: str) -> str:
    for ending, plural in _PLURAL_ENDINGS.items():
        if kind.endswith(ending):
            return kind.removesuffix(ending) + plural
    return f"{kind}s"


def path_of(obj: Json) -> str:
    return f"{_collection_of(obj)}/{obj['metadata']['name']}"


def _collection_of(obj: Json) -> str:
    return collection(obj["apiVersion"], obj["kind"], obj["metadata"].get("namespace", ""))


class Api:
    """Reads and writes Kubernetes objects as dicts.

    Calls take whole objects, with `apiVersion` and `kind`, and raise `kube.errors.ApiError`.
    """

    def __init__(self, client: Client) -> None:
        self.client = client

    async def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json"
    ) -> Json:
        answer = await self.client.request(method, path, body, content_type=content_type)
        return msgspec.json.decode(answer, type=Json)

    async def items(
        self, api_version: str, kind: str, namespace: str = "", selector: str = ""
    ) -> list[Json]:
        query = urlencode({"labelSelector": selector})
        found = await self.request("GET", f"{collection(api_version, kind, namespace)}?{query}")
        return [{"apiVersion": api_version, "kind": kind, **item} for item in found["items"] or ()]

    async def get(self, obj: Json) -> Json:
        return await self.request("GET", path_of(obj))

    async def create(self, obj: Json) -> Json:
        return await self.request("POST", _collection_of(obj), obj)

    async def apply(self, obj: Json) -> Json:
        """Creates or updates the object. If it has a status, that is written too."""
        query, content_type = "?fieldManager=lab&force=true", "application/apply-patch+yaml"
        applied = await self.request("PATCH", path_of(obj) + query, obj, content_type)
        if "status" in obj:
            return await self.patch(obj, {"status": obj["status"]}, "/status")
        return applied

    async def patch(self, obj: Json, changes: Json, subresource: str = "") -> Json:
        """Applies a JSON merge patch: None removes a field, and a list replaces the whole list."""
        path = path_of(obj) + subresource
        return await self.request("PATCH", path, changes, "application/merge-patch+json")

    async def delete(self, obj: Json) -> None:
        """Deletes the object if it exists. There is no grace period, since no kubelet may run."""
        try:
            await self.request("DELETE", path_of(obj), {"gracePeriodSeconds": 0})
        except ApiError as error:
            if error.code != 404:
                raise

    async def ready(self) -> bool:
        try:
            await self.client.request("GET", "/readyz")
            # /readyz does not wait for the controller that creates this Service.
            await self.client.request("GET", "/api/v1/namespaces/default/services/kubernetes")
        except ApiError:
            return False
        return True
