"""Runs the Dockerfile's image in Docker as an installed Deployment's spec says.

tests/nodes has a real kubelet, but only an image that the lab makes from this checkout.
"""

import io
import re
import tarfile
from base64 import b64decode
from contextlib import ExitStack, contextmanager

from lab.host.process import NO_PROBES

_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_PAUSE = ["python", "-c", "import signal; signal.pause()"]
_UNITS = {"Mi": 1 << 20, "Gi": 1 << 30}


class Pod:
    def __init__(self, container, spec, ip):
        self.container, self.spec, self.ip = container, spec, ip

    def log(self):
        return self.container.logs().decode()

    def exec(self, *argv):
        status, output = self.container.exec_run(list(argv))
        assert status == 0, f"{output.decode()}\n{self.log()}"
        return output.decode()

    def get(self, path, port=9891):
        """Asks at the pod's address, as probes and Prometheus do."""
        script = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
        return self.exec("python", "-ISc", script, f"http://{self.ip}:{port}{path}")

    def probes_pass(self):
        ports = {port["name"]: port["containerPort"] for port in self.spec["ports"]}
        self.exec(*self.spec["startupProbe"]["exec"]["command"])
        probes = [self.spec[f"{kind}Probe"] for kind in ("liveness", "readiness")]
        return all(self.get(p["httpGet"]["path"], ports[p["httpGet"]["port"]]) for p in probes)

    def leads(self):
        return "\nclustermesh_sync_leader 1" in self.get("/metrics")


class Kubelet:
    """A pod's address is on the first of `networks`. `ca` is that of the host `apiserver`."""

    def __init__(self, client, commands, networks, apiserver, ca):
        self._client, self._commands, self._networks = client, commands, networks
        self._apiserver, self._ca = apiserver, ca

    @contextmanager
    def run(self, namespace, deployment, name):
        pod = self._commands.get(namespace, "deployment", deployment)["spec"]["template"]["spec"]
        (spec,) = (container for container in pod["containers"] if container["name"] == name)
        stored = self._stored(namespace)
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        mounts = {m["mountPath"]: _files(volumes[m["name"]], stored) for m in spec["volumeMounts"]}
        mounts[_ACCOUNT] = self._account(namespace, pod["serviceAccountName"])
        with ExitStack() as stack:
            sandbox, ip = self._sandbox(stack, pod, spec["image"], mounts)
            fields = {
                "status.podIP": ip,
                "metadata.namespace": namespace,
                "metadata.uid": sandbox.id,
            }
            environment = _environment(spec.get("env", ()), fields, stored) | NO_PROBES
            environment["KUBERNETES_SERVICE_HOST"] = self._apiserver
            environment["KUBERNETES_SERVICE_PORT"] = "6443"
            security, memory = pod["securityContext"], spec["resources"]["limits"]["memory"]
            container = self._client.containers.create(
                spec["image"],
                spec["args"],
                environment=environment,
                user=f"{security['runAsUser']}:{security['runAsGroup']}",
                group_add=[security["fsGroup"]],
                read_only=spec["securityContext"]["readOnlyRootFilesystem"],
                cap_drop=spec["securityContext"]["capabilities"]["drop"],
                security_opt=["no-new-privileges"],
                mem_limit=int(memory[:-2]) * _UNITS[memory[-2:]],
                network_mode=f"container:{sandbox.id}",
                volumes_from=[f"{sandbox.id}:ro"],
            )
            stack.callback(container.remove, force=True)
            # pytest shows this if the test fails.
            stack.callback(lambda: print(container.logs().decode()))
            container.start()
            yield Pod(container, spec, ip)

    def _sandbox(self, stack, pod, image, mounts):
        """Holds the network and the volumes, so that the address is known before the start."""
        aliases = {name: a["ip"] for a in pod.get("hostAliases", ()) for name in a["hostnames"]}
        first, *others = self._networks
        sandbox = self._client.containers.create(
            image, entrypoint=_PAUSE, network=first, extra_hosts=aliases, volumes=list(mounts)
        )
        stack.callback(sandbox.remove, force=True, v=True)
        for network in others:
            self._client.networks.get(network).connect(sandbox)
        sandbox.start()
        for path, (files, mode) in mounts.items():
            sandbox.put_archive(path, _archive(files, mode, pod["securityContext"]["fsGroup"]))
        sandbox.reload()
        return sandbox, sandbox.attrs["NetworkSettings"]["Networks"][first]["IPAddress"]

    def _account(self, namespace, account):
        token = self._commands.kubectl("create", "token", "-n", namespace, account)
        files = {"token": token.strip(), "namespace": namespace, "ca.crt": self._ca}
        return {name: text.encode() for name, text in files.items()}, 0o640

    def _stored(self, namespace):
        stored = {}
        for item in self._commands.get(namespace, "secrets,configmaps")["items"]:
            kind, decode = (
                ("secret", b64decode) if item["kind"] == "Secret" else ("configMap", str.encode)
            )
            data = {key: decode(value) for key, value in item.get("data", {}).items()}
            stored[kind, item["metadata"]["name"]] = data
        return stored


def _files(volume, stored):
    settings = volume.get("projected") or volume["secret"]
    files = {}
    for source in settings.get("sources") or [{"secret": settings}]:
        ((kind, wanted),) = source.items()
        key = kind, wanted.get("name") or wanted["secretName"]
        data = stored.get(key, {}) if wanted.get("optional") else stored[key]
        if "items" in wanted:
            data = {i["path"]: data[i["key"]] for i in wanted["items"] if i["key"] in data}
        files |= data
    return files, settings["defaultMode"]


def _archive(files, mode, group):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.gid = len(content), mode, group
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _environment(variables, fields, stored):
    values = {}
    for variable in variables:
        name, source = variable["name"], variable.get("valueFrom", {})
        if field := source.get("fieldRef"):
            values[name] = fields[field["fieldPath"]]
        elif entry := source.get("configMapKeyRef"):
            data = stored["configMap", entry["name"]]
            if entry["key"] in data or not entry.get("optional"):
                values[name] = data[entry["key"]].decode()
        else:
            values[name] = re.sub(r"\$\((\w+)\)", lambda m: values[m[1]], variable["value"])
    return values
