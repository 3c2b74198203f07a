"""ClusterSet IPs: which address an import gets, and how it stays that import's."""
