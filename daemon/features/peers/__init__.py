"""Runs the readers of the peers, and reports their metrics."""
