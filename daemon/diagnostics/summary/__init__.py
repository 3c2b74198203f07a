"""Sums up each service in a few numbers and its first problem, cheaply enough to do for all."""
