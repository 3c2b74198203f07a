"""Listening ports, and the server for probes and metrics."""
