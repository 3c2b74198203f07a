"""Reads and merges kubeconfig files. For each name, the first file that has it wins."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import yaml

from kube.credentials.fields import AuthProvider, Cluster, Context, Exec, User
from kube.credentials.model import read_file
from kube.errors import CredentialsError

E = TypeVar("E", Cluster, Context, User)

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_NESTED: dict[str, type[msgspec.Struct]] = {"exec": Exec, "auth-provider": AuthProvider}


class NoEntryError(CredentialsError):
    """No file has a cluster, user or context of that name."""


class _Named(msgspec.Struct):
    name: str = ""
    cluster: dict[str, Any] = {}
    context: dict[str, Any] = {}
    user: dict[str, Any] = {}


class _File(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[_Named] = []
    contexts: list[_Named] = []
    users: list[_Named] = []


class _Loader(yaml.SafeLoader):
    """A YAML loader that keeps timestamps and "=" as strings, as Go's does."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


class Kubeconfig:
    """A snapshot of some kubeconfig files. An entry is validated only when it is asked for."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.name = f"kubeconfig {os.pathsep.join(paths)}"
        self.unknown_fields: list[str] = []
        self._files = {path: _read(path) for path in paths if os.path.exists(path)}
        if not self._files:
            raise CredentialsError(f"{self.name} is not a file: check --kubeconfig or KUBECONFIG")

    def current_context(self) -> str:
        for file in self._files.values():
            if file.current_context:
                return file.current_context
        raise CredentialsError(f"{self.name} has no current-context: set one, or pass --context")

    def context_names(self) -> list[str]:
        return sorted({each.name for file in self._files.values() for each in file.contexts})

    def entry(self, model: type[E], name: str) -> E:
        kind = model.__name__.lower()
        for path, file in self._files.items():
            found = [getattr(each, kind) for each in getattr(file, f"{kind}s") if each.name == name]
            where = f"kubeconfig {path}, {kind} {name!r}"
            if len(found) > 1:
                raise CredentialsError(f"{where}: the name is used twice: remove one")
            if found:
                try:
                    entry = msgspec.convert(_normalized(found[0], os.path.dirname(path)), model)
                except msgspec.ValidationError as error:
                    raise CredentialsError(f"{where}: {error}") from None
                self.unknown_fields += (f"{where}: {each}" for each in _unknown(found[0], model))
                return entry
        raise NoEntryError(f"{self.name} has no {kind} named {name!r}")


def _read(path: str) -> _File:
    text = read_file(path, "kubeconfig")
    try:
        return msgspec.convert(_without_nulls(_parse(text) or {}), _File)
    except yaml.MarkedYAMLError as error:
        # Its own message quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CredentialsError(f"kubeconfig {path}: invalid YAML in line {line}") from None
    except (yaml.YAMLError, ValueError, msgspec.ValidationError, RecursionError) as error:
        raise CredentialsError(f"{path} is not a kubeconfig: {error}") from None


def _parse(text: bytes) -> Any:
    with suppress(ValueError):  # JSON may be indented with tabs, and YAML may not
        return json.loads(text)
    return yaml.load(text, _Loader)


def _without_nulls(value: Any) -> Any:
    """Removes the nulls that kubectl writes for unset fields, except inside an extension."""
    if isinstance(value, list):
        return [_without_nulls(each) for each in value]
    if isinstance(value, dict):
        return {
            key: each if key == "extension" else _without_nulls(each)
            for key, each in value.items()
            if each is not None
        }
    return value


def _normalized(entry: dict[str, Any], directory: str) -> dict[str, Any]:
    """The entry with its paths resolved against `directory`, and no whitespace in its base64."""
    entry = dict(entry)
    for key, value in entry.items():
        if key in _PATHS and value and isinstance(value, str):
            entry[key] = os.path.join(directory, value)
        elif key.endswith("-data") and isinstance(value, str):
            entry[key] = "".join(value.split())
        elif key == "exec" and isinstance(value, dict):
            command = value.get("command")
            if isinstance(command, str) and os.sep in command:  # a bare name is sought in PATH
                entry[key] = value | {"command": os.path.join(directory, command)}
    return entry


def _unknown(entry: dict[str, Any], model: type[msgspec.Struct]) -> Iterator[str]:
    known = {field.encode_name for field in msgspec.structs.fields(model)}
    for key, value in entry.items():
        if key not in known:
            yield str(key)
        elif key in _NESTED:
            yield from (f"{key}.{each}" for each in _unknown(value, _NESTED[key]))
