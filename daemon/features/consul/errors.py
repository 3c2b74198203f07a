"""The error for a failed call to Consul."""

from daemon.runtime.feature import FeatureError


class ConsulError(FeatureError):
    """A failed call to Consul. `code` is the HTTP status."""

    @property
    def fix(self) -> str:
        if self.code == 403:
            return (
                "Set CONSUL_HTTP_TOKEN to a token that may write "
                'node_prefix "clustermesh-" and service_prefix "".'
            )
        return "" if self.code else "Check --consul-address and the CONSUL_* variables."
