"""Puts the answers of several clusters together: their links, their services, and what is wrong."""
