"""Serves the zone clusterset.local from ServiceImports and their EndpointSlices."""
