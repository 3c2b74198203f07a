"""The flags of `rotate`."""

from dataclasses import dataclass

from daemon.cli.options.flags import written
from daemon.cli.options.mesh import ChartNamespace, MeshFlags, Timeout


@dataclass(frozen=True, kw_only=True)
class RotateOptions(MeshFlags):
    namespace: ChartNamespace = None
    timeout: Timeout = written("5m")
