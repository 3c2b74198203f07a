"""Code generated from `proto/`."""
