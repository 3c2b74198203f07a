"""The work queue, with its priorities and its turns among peers."""
