apiVersion: v2
name: clustermesh-sync
description: Writes the backends of Cilium ClusterMesh services to local EndpointSlices
type: application
# The project's version. The Python package reads it from here, and it is the image's tag.
version: &version 0.2.0
appVersion: *version
keywords: [cilium, clustermesh, endpointslice, multi-cluster]
