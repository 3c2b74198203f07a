"""Decodes the apiserver's answers, so that one malformed object does not affect the others.

The apiserver checks a custom resource only against the CRD that is installed, which may be older or
looser than ours.
"""

from collections.abc import Hashable
from functools import cache
from typing import Any, Generic, TypeVar, cast

import msgspec

from kube.errors import ApiError
from kube.types import Condition, Model, Object, T, WrittenKeys

D = TypeVar("D")

# The fields that a struct may require. The apiserver guarantees them, whatever the CRD says.
_HEAD = ("apiVersion", "kind", "metadata", "addressType")


class Unreadable(Object, frozen=True):
    """An object that exists, but cannot be decoded into its struct.

    `cause` is the decoding error. `head` is the JSON of only its identifying fields.
    """

    cause: str
    head: bytes

    def metadata_only(self, model: type[T]) -> T:
        """The object as if it had no spec and no status."""
        return decode(self.head, model)


class UnreadableError(ApiError):
    """The requested object exists, but cannot be decoded into its struct."""

    def __init__(self, model: type[Object], obj: Unreadable) -> None:
        name = f"{obj.metadata.namespace}/{obj.metadata.name}".removeprefix("/")
        super().__init__(f"{model.__name__} {name} cannot be read until corrected: {obj.cause}")
        self.object = obj


class ListMeta(Model, frozen=True):
    resource_version: str = ""
    next: str = msgspec.field(default="", name="continue")


class _Page(Model, Generic[D], frozen=True):
    metadata: ListMeta
    items: list[D] | None = None


def decode(body: bytes | bytearray | msgspec.Raw, model: type[D]) -> D:
    try:
        decoded: D = _decoder(cast("Hashable", model)).decode(body)
    except msgspec.DecodeError as error:
        raise ApiError(f"the apiserver's answer is not what was asked for: {error}") from error
    return decoded


def decode_page(body: bytes, model: Any) -> tuple[list[Any], ListMeta]:
    """The objects of one page of a listing, each as `decode_item` gives it."""
    try:
        page = decode(body, _Page[model])
    except ApiError:
        raw = decode(body, _Page[msgspec.Raw])
        return [decode_item(each, model) for each in raw.items or ()], raw.metadata
    return page.items or [], page.metadata


def decode_item(body: bytes | msgspec.Raw, model: type[T]) -> T | Unreadable:
    """Decodes one object of a listing or a watch, or returns it as Unreadable.

    As in Go, a null counts as an absent field. A malformed condition is skipped.
    """
    try:
        return decode(body, model)
    except ApiError:
        metadata = decode(body, Object).metadata
    fields = _without_nulls(decode(body, dict[str, Any]))
    if isinstance(status := fields.get("status"), dict):
        listed = status.get("conditions")
        status["conditions"] = [*filter(_is_condition, listed)] if isinstance(listed, list) else []
    try:
        return msgspec.convert(fields, model, dec_hook=_convert)
    except msgspec.ValidationError as error:
        head = msgspec.json.encode({key: fields[key] for key in _HEAD if key in fields})
        return Unreadable(metadata, str(error), head)


def decode_object(body: bytes, model: type[T]) -> T:
    """Decodes a response that is one object, as `decode_item` does. Raises UnreadableError."""
    if isinstance(obj := decode_item(body, model), Unreadable):
        raise UnreadableError(model, obj)
    return obj


@cache
def _decoder(model: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(model, dec_hook=_convert)


def _convert(wanted: type, value: Any) -> Any:
    return WrittenKeys.of(value) if wanted is WrittenKeys else value


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value if each is not None]
    return value


def _is_condition(value: Any) -> bool:
    try:
        msgspec.convert(value, Condition)
    except msgspec.ValidationError:
        return False
    return True
