"""Reports what peer policies and failover tiers do. `imports` is what applies them."""
