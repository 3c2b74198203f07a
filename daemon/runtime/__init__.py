"""The parts that all our processes share: tasks, caches, controllers, findings, probes, logs."""
