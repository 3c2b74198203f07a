"""The commands that ask a running daemon, through its debug API."""
