"""The exporter's part in a joined mesh: its own etcd, the listener, and the member record."""
