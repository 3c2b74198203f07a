apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servicesyncstatuses.clustermesh-sync.dev
spec:
  group: clustermesh-sync.dev
  scope: Namespaced
  names:
    kind: ServiceSyncStatus
    listKind: ServiceSyncStatusList
    plural: servicesyncstatuses
    singular: servicesyncstatus
    shortNames: [syncstatus]
  versions:
    # There is no spec and one writer, so there is no status subresource either: an object is
    # complete from its first write.
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Synced
          type: string
          jsonPath: .status.conditions[?(@.type=="Synced")].status
        - name: Available
          type: string
          priority: 1
          jsonPath: .status.conditions[?(@.type=="Available")].status
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].reason
        - name: Endpoints
          type: string
          description: Ready endpoints from the source clusters, out of all of them.
          jsonPath: .status.endpoints
        - name: Clusters
          type: string
          description: Source clusters that are in sync, out of all source clusters.
          jsonPath: .status.syncedClusters
        - name: Dropped
          type: integer
          jsonPath: .status.dropped
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
        - name: Message
          type: string
          priority: 1
          jsonPath: .status.conditions[?(@.type=="Ready")].message
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            How the endpoints of the Service or the ServiceImport of the same name are being synced.
            If both have one, the import's is NAME.clusterset.
            clustermesh-sync writes it, and reverts any edit.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            status:
              type: object
              description: What clustermesh-sync last saw. It trails the slices by a few seconds.
              properties:
                conditions:
                  type: array
                  description: >-
                    Synced: the slices hold what every source cluster publishes.
                    Available: a source's endpoint with one of the Service's ports is ready, or in
                    reserve. Ready: Synced and Available.
                    Degraded: a backend was dropped or trimmed, lies in a local service range, lacks
                    a port, or shares its hostname, or its cluster's Pods are unreachable.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", "Unknown"]}
                      reason: {type: string, maxLength: 1024}
                      message: {type: string, maxLength: 32768}
                      lastTransitionTime: {type: string, format: date-time}
                endpoints:
                  type: string
                  description: readyEndpoints/totalEndpoints, for display.
                readyEndpoints:
                  type: integer
                  description: Ready endpoints in the slices of all source clusters.
                totalEndpoints:
                  type: integer
                  description: Endpoints in the slices of all source clusters.
                syncedClusters:
                  type: string
                  description: Source clusters that are in sync, out of all of them, for display.
                dropped:
                  type: integer
                  description: Backends, or parts of backends, that were left out.
                clusters:
                  type: array
                  description: >-
                    The clusters that publish the Service, or have slices for it. For an import,
                    this cluster can be one.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      state:
                        type: string
                        description: >-
                          The state of the whole cluster: ready, connecting, stale, expired or
                          unconfigured.
                      cached:
                        type: boolean
                        description: Seen through KVStoreMesh, so its freshness is unknown.
                      synced:
                        type: boolean
                        description: Whether the slices hold what this cluster publishes now.
                      reason:
                        type: string
                        description: Synced, or the first thing that is wrong.
                      message:
                        type: string
                        description: A description of the problem.
                      readyEndpoints: {type: integer}
                      totalEndpoints: {type: integer}
                      slices:
                        type: integer
                        description: How many EndpointSlices hold this cluster's endpoints.
                      podsUnreachable:
                        type: boolean
                        description: The cluster's Pods do not answer the probes.
                      shareAsked:
                        type: integer
                        description: The percentage that the Service or a PeerPolicy gives it.
                      shareReached:
                        type: integer
                        description: Its percentage of the Service's ready endpoints.
                      drops:
                        type: array
                        description: What was left out of the slices, by reason.
                        items: &tally
                          type: object
                          required: [reason, count]
                          properties:
                            reason: {type: string}
                            count: {type: integer}
                            example:
                              type: string
                              description: One of the addresses, and what is wrong with it.
                      warnings:
                        type: array
                        description: What is in the slices but may not work, by reason.
                        items: *tally
