"""Every way in which a call to Consul can fail."""


class ConsulError(Exception):
    """`code` is the HTTP status, or 0 when there was no answer."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code

    @property
    def fix(self) -> str:
        if self.code == 403:
            return (
                "Set CONSUL_HTTP_TOKEN to a token that may write "
                'node_prefix "clustermesh-" and service_prefix "".'
            )
        return "" if self.code else "Check --consul-address and the CONSUL_* variables."
