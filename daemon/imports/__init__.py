"""Decides which remote backends each Service gets, in what condition, and why."""
