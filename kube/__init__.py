"""The Kubernetes side: types, client, caches, work queue, Lease and the slice reconciler."""
