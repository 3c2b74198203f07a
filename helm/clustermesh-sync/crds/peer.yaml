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
                conditions:
                  type: array
                  maxItems: 16
                  description: >-
                    Accepted: the spec is valid, and clashes with no other Peer. Connected: this
                    cluster reads it. Mutual: it reads this cluster.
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
