apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: peers.clustermesh-sync.dev
spec:
  group: clustermesh-sync.dev
  scope: Cluster
  names:
    kind: Peer
    listKind: PeerList
    plural: peers
    singular: peer
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: ID, type: integer, jsonPath: .spec.clusterID}
        - {name: Endpoint, type: string, jsonPath: ".spec.endpoints[0]"}
        - name: Accepted
          type: string
          jsonPath: .status.conditions[?(@.type=="Accepted")].status
        - {name: State, type: string, jsonPath: .status.state}
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Connected")].reason
        - name: Mutual
          type: string
          jsonPath: .status.conditions[?(@.type=="Mutual")].status
        - {name: Pods, type: string, jsonPath: .status.pods}
        - {name: Drained, type: boolean, jsonPath: .status.drain.drained}
        - {name: Version, type: string, jsonPath: .status.version}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - name: Message
          type: string
          priority: 1
          jsonPath: .status.conditions[?(@.type=="Connected")].message
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            A cluster that this one reads, and that may read this one. It is named after that
            cluster and holds only public data, so one list of Peers can serve every cluster.
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 32, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
            spec:
              type: object
              required: [clusterID, endpoints, ca]
              properties:
                clusterID:
                  type: integer
                  minimum: 1
                  maximum: 511
                  description: The cluster's ID, which no other cluster of the mesh has.
                endpoints:
                  type: array
                  minItems: 1
                  maxItems: 8
                  description: Where its exporter listens, each as host:port.
                  items: {type: string, maxLength: 300}
                ca:
                  type: string
                  maxLength: 16384
                  description: >-
                    The certificate of its CA, in PEM. There are up to four while one replaces
                    another.
                  x-kubernetes-validations:
                    - rule: "!self.contains('PRIVATE KEY')"
                      message: give only the certificate, since a private key must never leave its cluster
                podCIDRs:
                  type: array
                  maxItems: 64
                  description: Its Pod ranges. No other peer may add an address in these.
                  items: {type: string, maxLength: 64}
            status:
              type: object
              properties:
                state:
                  type: string
                  maxLength: 32
                  description: >-
                    ready, connecting, stale or expired; refused if it is not read at all; local
                    for this cluster's own entry.
                pods:
                  type: string
                  maxLength: 32
                  description: >-
                    The verdict on its Pod network: reachable, unreachable, never answered or not
                    probed.
                drain:
                  type: object
                  description: >-
                    What it last declared of its own drain, whether this cluster's slices show
                    that, and the Services that still use it because they have nothing else.
                  properties:
                    drained: {type: boolean}
                    reason: {type: string, maxLength: 2048}
                    id: {type: string, maxLength: 300}
                    applied: {type: boolean}
                    sparedServices: {type: integer, format: int32, minimum: 0}
                    spared: {type: array, maxItems: 10, items: {type: string, maxLength: 300}}
                version:
                  type: string
                  maxLength: 300
                  description: The version of clustermesh-sync that it runs.
                peers:
                  type: array
                  maxItems: 511
                  description: The clusters that it has Peers for.
                  items: {type: string, maxLength: 300}
                trusts:
                  type: array
                  maxItems: 4
                  description: The fingerprints of this cluster's CAs which it trusts.
                  items: {type: string, maxLength: 64}
                seen:
                  type: object
                  description: How it sees this cluster.
                  properties:
                    pods: {type: string, maxLength: 300}
                    drain:
                      type: object
                      description: >-
                        Its answer to what this cluster last declared of its own drain.
                      properties:
                        drained: {type: boolean}
                        id: {type: string, maxLength: 300}
                        applied: {type: boolean}
                        sparedServices: {type: integer, format: int32, minimum: 0}
                        spared: {type: array, maxItems: 10, items: {type: string, maxLength: 300}}
                conditions:
                  type: array
                  maxItems: 16
                  description: >-
                    Accepted: the spec is valid, and clashes with no other Peer. Connected: this
                    cluster reads it. Mutual: it reads this cluster. PodsReachable: its Pods
                    answer this cluster's probes.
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
                      observedGeneration: {type: integer, minimum: 0}
