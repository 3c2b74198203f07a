"""Tells a deleted record from an expired one behind KVStoreMesh, which copies both alike."""
