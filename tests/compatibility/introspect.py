"""Prints, as JSON, what the installed version offers. Each version's own Python runs this."""

import importlib
import json

import typer
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

# A flag's type is described by which of these it accepts, since a parser may be renamed.
SAMPLES = (
    *("", "0", "1", "-1", "255", "1000", "100000", "1.5", "true", "false"),
    *("0s", "500ms", "1m30s", "1.5h", "100us", "east", "east-1", "*", "shop,blog", "shop/db"),
    *("127.0.0.1:9890", ":9890", "[::1]:9890", "localhost", "https://localhost:8501/", "/a/path"),
)


def commands(command, name, parent=None):
    """Yields the context of a command, and of each one below it."""
    context = command.context_class(command, parent, name, **command.context_settings)
    yield context
    for child_name, child in getattr(command, "commands", {}).items():
        yield from commands(child, child_name, context)


def parameters(context):
    """Yields each parameter under each of its spellings. An argument goes by its position."""
    params = context.command.get_params(context)
    arguments = [param for param in params if param.param_type_name == "argument"]
    for param in params:
        names = [f"argument {arguments.index(param) + 1}"] if param in arguments else param.opts
        for name in names:
            yield f"{full_name(context)} {name}", param


def describe(param, context):
    yield "is a switch" if getattr(param, "is_flag", False) else f"takes {param.nargs} value"
    yield from (f"is turned off by {name}" for name in param.secondary_opts)
    if param.multiple:
        yield "may be repeated"
    if not param.required:
        yield f"defaults to {param.get_default(context)}"
    yield from (f"is read from {name}" for name in variables(param, context))
    choices = [getattr(each, "value", each) for each in param.type_descriptor.choices or ()]
    for text in (*SAMPLES, *choices):
        try:
            value = [text] if param.multiple or param.nargs != 1 else text
            param.get_runtime_param().coerce(value, param=param, ctx=context)
        except typer.BadParameter:
            continue
        yield f"accepts {text!r}"


def variables(param, context):
    yield from [param.envvar] if isinstance(param.envvar, str) else param.envvar or ()
    if getattr(param, "allow_from_autoenv", False) and context.auto_envvar_prefix:
        yield f"{context.auto_envvar_prefix}_{param.name.upper()}"


def command_line():
    found = {"commands": [], "flags": [], "required": {}}
    for name, module in (("clustermesh-sync", "daemon.cli"), ("clustermesh-lab", "lab.cli")):
        root = typer.main.get_command(importlib.import_module(module).app)
        for context in commands(root, name):
            command = full_name(context)
            found["commands"].append(command)
            found["required"][command] = []
            for spelling, param in parameters(context):
                found["flags"] += [f"{spelling} {fact}" for fact in describe(param, context)]
                if param.required:
                    found["required"][command].append(spelling)
    return found


def full_name(context):
    return (
        f"{full_name(context.parent)} {context.info_name}" if context.parent else context.info_name
    )


def grpc_api():
    stubs = importlib.import_module("daemon.debug.v1.debug_pb2")
    file = FileDescriptorProto.FromString(stubs.DESCRIPTOR.serialized_pb)
    for service in file.service:
        for method in service.method:
            request = "stream " * method.client_streaming + method.input_type
            response = "stream " * method.server_streaming + method.output_type
            yield f"rpc {file.package}.{service.name}/{method.name}({request}) returns {response}"
    yield from types(file.package, file.message_type, file.enum_type)


def types(scope, messages, enums):
    for enum in enums:
        yield from (f"{scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        for field in message.field:
            label = FieldDescriptorProto.Label.Name(field.label)
            kind = field.type_name or FieldDescriptorProto.Type.Name(field.type)
            if field.HasField("oneof_index"):
                kind += f" in {message.oneof_decl[field.oneof_index].name}"
            yield f"{name}.{field.name} = {field.number}: {label} {kind}"
        yield from types(name, message.nested_type, message.enum_type)


if __name__ == "__main__":
    location = importlib.import_module("daemon").__file__
    found = {"location": location, "grpc": [*grpc_api()]}
    print(json.dumps(found | command_line()))
