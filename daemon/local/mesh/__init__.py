"""This cluster as a member of a joined mesh: its Peer objects, its CA and its own entry."""
