"""What explain, diff, doctor and cleanup find. Nothing here prints."""
