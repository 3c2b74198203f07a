"""The work queue, which serves keys by urgency and lets peers take turns."""
