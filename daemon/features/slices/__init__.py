"""Writes each decision to EndpointSlices."""
