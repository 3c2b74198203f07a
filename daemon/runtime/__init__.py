"""What any of our processes is made of: tasks, caches, controllers, findings, probes and logs."""
