"""`doctor`: checks, without a running daemon, all that the daemon depends on."""
