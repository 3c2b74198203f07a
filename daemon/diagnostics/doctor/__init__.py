"""The checks of `doctor`, which cover what the daemon depends on and need no running daemon."""
