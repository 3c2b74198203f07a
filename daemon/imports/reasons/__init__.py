"""Puts a decision, and what led to it, into findings. Status objects and explain share them."""
