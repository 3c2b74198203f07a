"""The log: its format, and the thread that writes it."""
