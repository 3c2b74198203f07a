"""The flags of `rotate`."""

from dataclasses import dataclass

from daemon.cli.options.mesh import DEFAULT_TIMEOUT, ChartNamespace, MeshFlags, Timeout


@dataclass(frozen=True, kw_only=True)
class RotateOptions(MeshFlags):
    namespace: ChartNamespace = None
    timeout: Timeout = DEFAULT_TIMEOUT
