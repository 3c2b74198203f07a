"""The Pods that the lab runs: web servers that answer with their cluster and name, and a client."""

from lab.clients.api import Json
from lab.nodes.images import BUSYBOX, DAEMON

CLIENT_NAMESPACE, CLIENT = "default", "client"
PORT = 8080
# How long a backend goes on serving once it is told to stop, while other clusters learn of it.
DRAIN_SECONDS = 5

_SERVER = f'echo "$0 $HOSTNAME" > /tmp/index.html; trap exit TERM; httpd -fp {PORT} -h /tmp & wait'
# A Pod that asks for no CPU gets almost none on a busy machine.
_RESOURCES = {"requests": {"cpu": "20m"}}


def backends(
    namespace: str, service: str, cluster: str, replicas: int, *, stateful: bool = False
) -> Json:
    """A Deployment or StatefulSet, `<service>-<cluster>`, whose Pods have `app: <service>`.

    They answer `<cluster> <Pod>` on `PORT`, and stop gracefully.
    """
    container = {
        "name": "web",
        "image": BUSYBOX,
        "command": ["sh", "-c", _SERVER, cluster],
        "resources": _RESOURCES,
        "readinessProbe": {"httpGet": {"port": PORT}, "periodSeconds": 1, "timeoutSeconds": 5},
        "lifecycle": {"preStop": {"sleep": {"seconds": DRAIN_SECONDS}}},
    }
    labels = {"app": service}
    ordered = {"serviceName": service, "podManagementPolicy": "Parallel"} if stateful else {}
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet" if stateful else "Deployment",
        "metadata": {"namespace": namespace, "name": f"{service}-{cluster}"},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            **ordered,
        },
    }


def client() -> Json:
    """The Pod from which `stream.requests` sends."""
    container = {
        "name": CLIENT,
        "image": DAEMON,
        "command": ["python", "-c", "import signal; signal.pause()"],
        "resources": _RESOURCES,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": CLIENT_NAMESPACE, "name": CLIENT},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 0},
    }


def container_status(pod: Json, name: str = "") -> Json:
    """The status of the named container or sidecar, or of the Pod's only container."""
    statuses = [
        *pod["status"]["containerStatuses"],
        *pod["status"].get("initContainerStatuses", ()),
    ]
    (status,) = (each for each in statuses if name in ("", each["name"]))
    return dict(status)


def is_ready(pod: Json) -> bool:
    """Whether the Pod is ready and is not being deleted."""
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
