"""Reports the effects of peer policies and failover tiers. The `imports` package applies them."""
