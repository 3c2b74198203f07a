"""Writes this cluster's records to etcd, as clustermesh-apiserver does. See `publisher.py`."""
