"""One peer's records and state in memory. Start at `view.py`."""
