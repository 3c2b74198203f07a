"""Explains decisions as findings, which status objects, Events and `explain` all use."""
