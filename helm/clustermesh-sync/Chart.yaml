apiVersion: v2
name: clustermesh-sync
description: Writes the backends of Cilium ClusterMesh services to local EndpointSlices
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [cilium, clustermesh, endpointslice, multi-cluster]
