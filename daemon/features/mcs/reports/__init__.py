"""What `explain` and `status` report about exports and imports."""
