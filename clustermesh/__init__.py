"""The mesh's side of the program: reads the peers' etcds, and publishes to this cluster's.

- `peers/` says who the peers are.
- `read/` keeps a view of each peer's records.
- `publish/` writes this cluster's records.
- `etcd/` is the client that both use.
- `formats/` has Cilium's keys and record formats.
"""
