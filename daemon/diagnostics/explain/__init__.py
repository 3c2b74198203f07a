"""The findings behind `clustermesh-sync explain`."""
