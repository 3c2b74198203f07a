"""Makes this cluster's CA, publishes its identity, and replaces the CA when `rotate` asks."""
