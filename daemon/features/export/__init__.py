"""`export`: publishes this cluster's global Services to an etcd, as Cilium would."""
