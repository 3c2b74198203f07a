"""The findings of explain, diff, doctor and dry runs. Nothing here writes to a cluster."""
