"""Every log message that a test asks for is one that the source can log.

Without this, `assert not daemon.logs("text")` would pass for ever once the message is reworded.
"""

import ast
from functools import cache

import pytest

from tests.support.paths import ROOT

LEVELS = {"debug", "info", "warning", "error", "exception"}
# Stands for a value in an f-string.
HOLE = "\0"


def modules(*folders):
    for path in sorted(path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        yield path.relative_to(ROOT), list(ast.walk(ast.parse(path.read_text())))


def values(node, module):
    """The expressions that a node may stand for, through the module's assignments."""
    match node:
        case ast.IfExp():
            return values(node.body, module) + values(node.orelse, module)
        case ast.Name():
            return [
                value
                for each in module
                if isinstance(each, ast.Assign) and not isinstance(each.value, ast.Name)
                if any(getattr(target, "id", None) == node.id for target in each.targets)
                for value in values(each.value, [])
            ]
    return [node]


def texts(node, module):
    found = []
    for value in values(node, module):
        if isinstance(value, ast.JoinedStr):
            parts = (p.value if isinstance(p, ast.Constant) else HOLE for p in value.values)
            found.append("".join(parts))
        elif isinstance(value, ast.Constant) and isinstance(value.value, str):
            found.append(value.value)
    return found


def is_log_method(node):
    return isinstance(node, ast.Attribute) and node.attr in LEVELS


@cache
def source():
    """The messages of the source's log calls, and all of its string constants and keywords."""
    messages, names = set(), set()
    for _, module in modules("clustermesh", "daemon", "kube"):
        aliases = {
            each.targets[0].id
            for each in module
            if isinstance(each, ast.Assign) and isinstance(each.targets[0], ast.Name)
            if any(map(is_log_method, values(each.value, [])))
        }
        for node in module:
            if isinstance(node, ast.Constant):
                names.add(node.value)
            elif isinstance(node, ast.keyword):
                names.add(node.arg)
            elif isinstance(node, ast.Dict):  # a line that bypasses the logger
                for key, value in zip(node.keys, node.values, strict=True):
                    if getattr(key, "value", None) == "event":
                        messages.update(texts(value, module))
            elif (isinstance(node, ast.Call) and node.args) and (
                is_log_method(node.func) or getattr(node.func, "id", None) in aliases
            ):
                messages.update(texts(node.args[0], module))
    return messages, names


def can_be_logged(text):
    """Whether a message contains the text. One of its words may fill the message's holes."""
    messages, names = source()
    fillers = {HOLE} | ({word for word in text.split() if word != text} & names)
    return any(text in each.replace(HOLE, word) for each in messages for word in fillers)


def problems(module):
    """What is wrong with each call of `logs` in a test module, by line."""
    negated = {
        each.operand
        for each in module
        if isinstance(each, ast.UnaryOp) and isinstance(each.op, ast.Not)
    }
    for call in module:
        if not (isinstance(call, ast.Call) and getattr(call.func, "attr", None) == "logs"):
            continue
        wanted = texts(call.args[0], module) if call.args else [""]
        if not wanted and call in negated:
            yield call.lineno, "give the message as a string or a constant of this module"
        for text in wanted:
            if not can_be_logged(text):
                yield call.lineno, f"no log call has {text!r}"
        for field in call.keywords:
            if field.arg == "level":
                if not LEVELS.issuperset(texts(field.value, module)):
                    yield call.lineno, "there is no such level"
            elif field.arg not in source()[1]:
                yield call.lineno, f"nothing logs the field {field.arg!r}"


def test_the_source_can_log_each_line_that_a_test_asks_for():
    found = [
        f"{path}:{line}: {problem}"
        for path, module in modules("tests")
        for line, problem in problems(module)
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "arguments",
    ["'sync has gone awry'", "'awry'", "REWORDED", "unknown", "level='warn'", "awry_field=1"],
)
def test_an_assertion_that_could_never_fail_is_reported(arguments):
    test = f"REWORDED = 'gone awry'\nassert not daemon.logs({arguments})"
    assert [line for line, _ in problems(list(ast.walk(ast.parse(test))))] == [2]
