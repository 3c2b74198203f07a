"""Says why a Service has the remote endpoints that it has, from the decisions in force."""
