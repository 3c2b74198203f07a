"""Describes an interface as a set of facts, so that an addition passes and a removal fails."""

import json

from prometheus_client.parser import text_string_to_metric_families


def assert_kept(released, today):
    """Fails with each fact of the release that no longer holds."""
    __tracebackhide__ = True
    assert released, "nothing was found in the release, so nothing would be compared"
    if lost := sorted(set(released) - set(today)):
        raise AssertionError("true of the release, but not today:\n  " + "\n  ".join(lost))


def of_data(data, is_pinned=lambda key: True, path="", key=""):
    """Each path in JSON data, with its type, and with its value if its last key is pinned."""
    facts = {f"{path or '.'} is {'number' if type(data) in (int, float) else type(data).__name__}"}
    if isinstance(data, dict):
        for name, value in data.items():
            facts |= of_data(value, is_pinned, f"{path}.{name}", name)
    elif isinstance(data, list):
        for item in data:
            facts |= of_data(item, is_pinned, f"{path}[]", key)
    elif is_pinned(key):
        facts.add(f"{path} = {json.dumps(data)}")
    return facts


def schema_fields(schema, path="", root=None):
    """Yields the path and schema of each field in a JSON or OpenAPI schema."""
    root = root or schema
    if "$ref" in schema:
        schema = root["definitions"][schema["$ref"].rpartition("/")[2]] | schema
    yield path, schema
    for name, field in schema.get("properties", {}).items():
        yield from schema_fields(field, f"{path}.{name}", root)
    if "items" in schema:
        yield from schema_fields(schema["items"], f"{path}[]", root)


def of_schema(schema):
    """Each field, with its types and the values that it lists."""
    facts = set()
    for path, field in schema_fields(schema):
        types = field.get("type", [])
        facts.add(f"{path} exists")
        facts |= {f"{path} is {each}" for each in ([types] if isinstance(types, str) else types)}
        facts |= {f"{path} may be {value}" for value in field.get("enum", ())}
    return facts


def of_metrics(text):
    """Each metric's type, series and labels. Ours include the labels' values."""
    facts = set()
    for family in text_string_to_metric_families(text):
        facts.add(f"{family.name} is {family.type}")
        for sample in family.samples:
            facts.add(f"{sample.name} is served")
            for label, value in sample.labels.items():
                facts.add(f"{sample.name} has {label}")
                # A `part` is one of the daemon's own tasks, which no document lists.
                if family.name.startswith("clustermesh_sync_") and label != "part":
                    facts.add(f"{sample.name} has {label}={value}")
    return facts


def endpoints_by_uid(slices):
    """What readers use of each slice. A `targetRef` of ours only records the steering."""

    def as_read(endpoint):
        conditions = {"serving": endpoint["conditions"].get("ready"), **endpoint["conditions"]}
        return {**endpoint, "conditions": conditions, "targetRef": None}

    return {
        each["metadata"]["uid"]: (
            each["ports"],
            [as_read(endpoint) for endpoint in each.get("endpoints") or ()],
        )
        for each in slices
    }
