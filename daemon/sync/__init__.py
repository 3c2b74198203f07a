"""The main job: from each cluster's view to local EndpointSlices."""
