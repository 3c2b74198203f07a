"""The machine that the lab runs on: its programs, processes, ports and files."""
