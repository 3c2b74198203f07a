"""Keeps the synced services in Consul's catalog."""
