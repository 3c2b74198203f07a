"""The peers' names, etcd addresses and credentials. Start at `source.py`."""
