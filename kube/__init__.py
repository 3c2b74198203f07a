"""Kubernetes' side: types, client, informer, work queue, Lease and the reconciler."""
