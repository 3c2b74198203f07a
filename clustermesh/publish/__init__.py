"""Writing a cluster's own records to an etcd, as clustermesh-apiserver would."""
