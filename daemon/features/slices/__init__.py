"""Writes the peers' backends to local EndpointSlices, as decided for each Service and peer."""
