"""The three clusters that `clustermesh-lab` runs, and what its subcommands do to them."""
