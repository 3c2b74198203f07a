"""What the benchmark measures. Each scenario gives rows for the report."""
