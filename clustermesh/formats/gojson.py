"""Reads JSON as Go does: field names ignore case, and null is the zero value.

It decodes one level at a time, so that a hostile record cannot take unbounded memory.
"""

from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar, cast

import msgspec

from clustermesh.formats.records import RecordError
from clustermesh.formats.validate import escaped

T = TypeVar("T")
Json = bytes | msgspec.Raw

NULL = msgspec.Raw(b"null")
_MAX_FIELDS = 100
# Members take some twenty times their size once decoded, so larger objects are counted first.
_CHEAP_TO_DECODE = 1024 * 1024
_FAILURES = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_object = msgspec.json.Decoder(dict[str, msgspec.Raw] | None)
_array = msgspec.json.Decoder(list[msgspec.Raw] | None)
_text = msgspec.json.Decoder(str | None)
_scalars: dict[type, Callable[[Json], object]] = {
    kind: msgspec.json.Decoder(kind).decode for kind in (str, int, bool)
}


class _AnyKey:
    """A placeholder for every key, so that counting an object's members stores nothing."""


def members(data: Json, what: str, limit: int) -> dict[str, msgspec.Raw]:
    """Splits a JSON object into its members, whose values stay encoded. Null gives none."""
    try:
        if len(data) > _CHEAP_TO_DECODE:
            _count_members(data, limit)
        found = _object.decode(data) or {}
        if len(found) > limit:
            raise OverflowError
    except OverflowError:
        raise RecordError(f"{what}: more than {limit:,} entries") from None
    except _FAILURES as error:
        raise _record_error(what, error) from error
    return found


def fields(data: Json, what: str) -> dict[str, msgspec.Raw]:
    """A Go struct's fields, by lower-cased name."""
    return {name.lower(): raw for name, raw in members(data, what, _MAX_FIELDS).items()}


def scalar(struct: dict[str, msgspec.Raw], name: str, zero: T) -> T:
    """Decodes the field `name` as the type of `zero`. Returns `zero` if it is absent or null."""
    raw = struct.get(name.lower(), NULL)
    try:
        return zero if raw == NULL else cast(T, _scalars[type(zero)](raw))
    except _FAILURES as error:
        raise _record_error(name, error) from error


def items(data: Json, what: str, limit: int) -> list[msgspec.Raw]:
    """Splits a JSON array into encoded items. Null gives none. The caller limits `data`'s size."""
    try:
        found = _array.decode(data) or []
    except _FAILURES as error:
        raise _record_error(what, error) from error
    if len(found) > limit:
        raise RecordError(f"{what}: more than {limit:,} entries")
    return found


def text(data: Json, what: str) -> str:
    """Decodes a JSON string. Null gives an empty string."""
    try:
        return _text.decode(data) or ""
    except _FAILURES as error:
        raise _record_error(what, error) from error


def _count_members(data: Json, limit: int) -> None:
    seen = count(1)
    key = _AnyKey()

    def counted(*_: Any) -> _AnyKey:
        if next(seen) > limit:
            raise OverflowError
        return key

    msgspec.json.decode(data, type=dict[_AnyKey, msgspec.Raw], dec_hook=counted)


def _record_error(what: str, error: Exception) -> RecordError:
    cause = "nested too deeply" if isinstance(error, RecursionError) else escaped(str(error), 120)
    return RecordError(f"{what}: {cause}")
