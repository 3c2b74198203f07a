"""Requests to the apiserver."""
