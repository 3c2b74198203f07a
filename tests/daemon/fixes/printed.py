"""Finds in the source every command that a fix or a message can print, and fills it in.

The expressions in a command are evaluated with its module's own names, and with a sample for each
local variable. A variable without a sample is an error, so a new command cannot be left out.
"""

import ast
import importlib
import re
from types import SimpleNamespace as Sample

from daemon.cli.fixes import is_command
from tests.support.paths import ROOT

NAMESPACE = "mesh"  # the chart's, which is not kube-system so that no fix may assume that
DAEMON_POD = "clustermesh-sync-7c9d5b6f48-x2k4z"
CONTEXTS = {"east": "prod east", "west": "gke_west"}

_PROGRAMS = "(?:kubectl|helm|clustermesh-sync)"
_IN_A_SENTENCE = re.compile(rf"`({_PROGRAMS} [^` ]+ [^`]+)`")
# These indent lines for layout. In them, only a line that starts with a program is a command.
_LAYOUT = ("daemon/cli/", "daemon/admin/mesh/join/plan.py")
# It describes the form of a command line, and is no fix.
_USAGE = ("clustermesh-sync COMMAND --help",)

_SAMPLES = {
    **dict.fromkeys(("cluster", "there", "other", "peer"), "west"),
    **dict.fromkeys(("view", "table"), Sample(name="west", cluster="west")),
    **dict.fromkeys(("name", "shown"), ("shop", "db")),
    "namespace": "shop",
    "own": "east",
}
_OF_THE_CHART = {"namespace": NAMESPACE, "name": "west"}
_SAMPLES_BY_FILE = {
    "admin/mesh/join/members.py": {"name": "west"},
    "admin/mesh/join/obstacles.py": _OF_THE_CHART
    | {"pod": Sample(metadata=Sample(name=DAEMON_POD)), "container": "clustermesh-sync"},
    "admin/mesh/join/values.py": {
        "facts": Sample(namespace=NAMESPACE),
        "release": Sample(name="clustermesh-sync"),
    },
    "admin/mesh/leave.py": _OF_THE_CHART,
    "admin/mesh/rotate.py": {
        "member": Sample(identity=Sample(metadata=Sample(namespace=NAMESPACE)))
    },
    "admin/mesh/rotation_plan.py": {"member": Sample(context=CONTEXTS["west"])},
    "cli/mesh/drain.py": {"name": "west", "contexts": "east"},
    "cli/steer.py": {"command": "undrain"},
    "cli/mesh/leave.py": {"name": "east"},
    "cli/ask/status.py": {"command": "undrain"},
    "debug/service.py": {"name": "shop/db"},
    "diagnostics/doctor/cilium.py": {"role": "cilium-operator-finalizers"},
    "diagnostics/doctor/members.py": {"name": "west"},
    "features/authority/controller.py": _OF_THE_CHART,
    "features/mcs/reports/findings.py": {"name": ("created", "db")},
    "features/peers/conditions.py": {"name": "west"},
    "fleet/causes.py": {
        "name": "west",
        "contexts": " --context west --context east",
        "undo": "unblock",
        "r": "east",
        "own": "west",
    },
    "imports/reasons/backends.py": {
        "target": "service db",
        "both": "clustermesh.cilium.io/supported-ip-families=IPv4,IPv6",
        "patch": '{"spec":{"ipFamilyPolicy":"PreferDualStack"}}',
    },
    "imports/reasons/names.py": {"kind": " --kind import"},
    "imports/reasons/service.py": {
        "service_name": "new",
        "removals": "io.cilium/global-service-",
        "values": "service.cilium.io/global=true",
        "patch": {"spec": {"exportedAnnotations": {"a": "true"}}},
    },
    "imports/reasons/source.py": {"marks": "service.cilium.io/shared=true"},
    "local/mesh/admission.py": {"name": "west"},
    "local/mesh/peer_cache.py": {"name": "west"},
}


def commands():
    """Each command as a fix has it, with the first place that prints it."""
    found = {}
    for package in ("daemon", "clustermesh", "kube"):
        for path in sorted((ROOT / package).rglob("*.py")):
            file = path.relative_to(ROOT).as_posix()
            for node in _strings(ast.parse(path.read_text())) if "_pb2" not in file else ():
                parts = node.values if isinstance(node, ast.JoinedStr) else [node]
                for outline in _commands_in(_outline(parts), file):
                    where = f"{file}:{node.lineno}"
                    found.setdefault(_filled(outline, parts, file, where), where)
    return {command: where for command, where in found.items() if command not in _USAGE}


def _strings(node):
    """The string literals under `node`, but for docstrings."""
    if isinstance(node, ast.JoinedStr | ast.Constant):
        if isinstance(node, ast.JoinedStr) or isinstance(node.value, str):
            yield node
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from _strings(child)


def _outline(parts):
    """The string, with a numbered hole for each expression in it."""
    return "".join(
        part.value if isinstance(part, ast.Constant) else f"<{number}>"
        for number, part in enumerate(parts)
    )


def _commands_in(text, file):
    lines = [line.strip() for line in text.split("\n") if is_command(line) and line.strip()]
    if file.startswith(_LAYOUT):
        lines = [line for line in lines if re.match(rf"{_PROGRAMS} ", line)]
    return lines + _IN_A_SENTENCE.findall(text)


def _filled(outline, parts, file, where):
    module = importlib.import_module(file.removesuffix(".py").replace("/", "."))
    names = _SAMPLES | vars(module) | _SAMPLES_BY_FILE.get(file.partition("/")[2], {})

    def value(hole):
        expression = ast.Expression(parts[int(hole[1])].value)
        try:
            return str(eval(compile(expression, file, "eval"), names))
        except (NameError, AttributeError) as error:
            raise AssertionError(f"{where} needs a sample in {__file__}: {error}") from error

    text = re.sub(r"<(\d+)>", value, outline)
    for field, sample in {"{cluster}": "west", "{}": "west", "{0}": "shop", "{1}": "db"}.items():
        text = text.replace(field, sample)
    return text
