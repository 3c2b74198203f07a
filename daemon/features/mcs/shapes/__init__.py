"""What publishes this cluster's exports, and which Service an import therefore needs."""
