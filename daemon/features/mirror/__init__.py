"""Mirrors the hand-written Endpoints of Services without a selector into EndpointSlices."""
