"""The exporter's listener, which ends peers' TLS and relays only their reading calls to etcd."""
