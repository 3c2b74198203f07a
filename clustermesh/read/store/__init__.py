"""What we hold in memory of one peer: its records, and its state."""
