"""`cleanup`: finds what the daemon wrote, and removes it."""
