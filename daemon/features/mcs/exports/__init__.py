"""Collects the exports of one name, and merges them into what its import should be."""
