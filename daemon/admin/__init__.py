"""What commands change in clusters. Nothing here prints."""
