"""The servers of a cluster, each as a local process."""
