"""Status objects and Events, for the teams that own the Services."""
