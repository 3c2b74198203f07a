"""Who the peers are: their names, their etcd addresses and our credentials for them."""
