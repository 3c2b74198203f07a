"""Real clusters as local processes, for users, tests and the benchmark."""
