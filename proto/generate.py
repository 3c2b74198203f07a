"""Generates the Python code of the protos: `python proto/generate.py [ROOT]`."""

import sys
import sysconfig
import tempfile
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

PROTO = Path(__file__).resolve().parent
# Each proto, the Python package that gets its code, and the generators that it needs.
TARGETS = {
    "clustermesh/formats/wire/v1/endpoint_slice.proto": (
        "clustermesh.formats.wire.v1",
        ["python", "mypy"],
    ),
    "clustermesh_sync/debug/v1/debug.proto": (
        "daemon.debug.v1",
        ["python", "mypy", "grpc_python", "mypy_grpc"],
    ),
}


def generate(root: Path) -> None:
    scripts = Path(sysconfig.get_path("scripts"))
    for source, (package, generators) in TARGETS.items():
        with tempfile.TemporaryDirectory() as scratch:
            arguments = [
                "protoc",
                f"--proto_path={PROTO}",
                f"--proto_path={files('grpc_tools') / '_proto'}",
                *(f"--plugin={scripts}/protoc-gen-{name}" for name in ("mypy", "mypy_grpc")),
                *(f"--{name}_out={scratch}" for name in generators),
                source,
            ]
            if status := protoc.main(arguments):
                sys.exit(status)
            # protoc takes the import path from the proto's, which is a public name.
            assumed = ".".join(Path(source).parent.parts)
            directory = root.joinpath(*package.split("."))
            directory.mkdir(parents=True, exist_ok=True)
            for file in Path(scratch).rglob("*.py*"):
                code = file.read_text().replace(f"from {assumed} import", f"from {package} import")
                (directory / file.name).write_text(code)


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else PROTO.parent)
