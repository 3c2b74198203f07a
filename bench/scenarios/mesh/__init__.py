"""The scenarios of joined clusters, and of the probes between clusters."""
