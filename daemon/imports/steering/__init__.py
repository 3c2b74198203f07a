"""Decides which clusters take a Service's traffic, and which are held in reserve."""
