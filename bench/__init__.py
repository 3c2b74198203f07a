"""The benchmark: real servers, the daemon as its own process, and a watch of its own."""
