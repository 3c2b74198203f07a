apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: peerpolicies.clustermesh-sync.dev
spec:
  group: clustermesh-sync.dev
  scope: Cluster
  names:
    kind: PeerPolicy
    listKind: PeerPolicyList
    plural: peerpolicies
    singular: peerpolicy
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .spec.mode}
        - {name: Generation, type: integer, jsonPath: .metadata.generation}
        - name: In-Force
          type: integer
          description: The generation that the slices show.
          jsonPath: .status.observedGeneration
        - {name: Peer, type: string, jsonPath: .status.peer}
        - {name: Ready, type: integer, jsonPath: .status.readyEndpoints}
        - {name: Reserve, type: integer, jsonPath: .status.reserveEndpoints}
        - {name: Withheld, type: integer, jsonPath: .status.withheldEndpoints}
        - {name: Spared, type: integer, jsonPath: .status.sparedServices}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Reason, type: string, jsonPath: .spec.reason}
        - name: Message
          type: string
          priority: 1
          jsonPath: .status.conditions[?(@.type=="InForce")].message
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            What this cluster imports from the peer of the same name. A peer without one is Active,
            with the default budgets. It steers readers of EndpointSlices, not Cilium's own datapath.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 32, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
            spec:
              type: object
              default: {}
              properties:
                mode:
                  type: string
                  enum: [Active, Drained, Blocked]
                  default: Active
                  description: >-
                    Drained: the peer's endpoints stay in the slices but are not ready, except in a
                    Service that has no other ready endpoint. Blocked: all of them are removed.
                reason:
                  type: string
                  maxLength: 256
                  description: A note that is shown with the mode, such as why the peer is drained.
                gracePeriod:
                  type: string
                  maxLength: 32
                  pattern: '^(0|([0-9]{1,4}(\.[0-9]+)?(ms|s|m|h))+)$'
                  description: >-
                    How long a drained peer's endpoints go on serving, such as 30s or 5m; 1m if
                    unset. After it, UDP flows and sticky clients move too.
                share:
                  type: integer
                  minimum: 1
                  maximum: 100
                  description: >-
                    The percentage of each Service's ready endpoints that the peer may have. It
                    keeps at least one, and all of them while no other cluster has any.
                namespaces:
                  type: object
                  description: The namespaces that import from the peer, as globs like team-*.
                  properties:
                    allow:
                      type: array
                      description: Without this list, all are allowed.
                      minItems: 1
                      maxItems: 1000
                      items: &glob {type: string, maxLength: 63, pattern: '^[-a-z0-9*?]+$'}
                    deny:
                      type: array
                      description: These win over `allow`.
                      maxItems: 1000
                      items: *glob
                allowedCIDRs:
                  type: array
                  description: Addresses outside these CIDRs are dropped. If unset, all are allowed.
                  minItems: 1
                  maxItems: 256
                  items:
                    type: string
                    format: cidr
                    # The format alone takes leading zeros, which some programs read as octal.
                    pattern: '^((0|[1-9]\d*)(\.(0|[1-9]\d*)){3}|([0-9a-fA-F]{0,4}:)+[0-9a-fA-F]{0,4})/(0|[1-9]\d*)$'
                maxEndpoints:
                  type: integer
                  minimum: 0
                  description: >-
                    The most endpoints that the peer may have over all Services. At the limit,
                    existing endpoints stay, new ones wait, and removals still apply.
                probe:
                  type: boolean
                  description: >-
                    Whether to probe the peer's Pod network, and to move traffic away while it does
                    not answer; true if unset.
                maxImports:
                  type: integer
                  minimum: 0
                  description: >-
                    The most ServiceImports that the peer's exports may be part of; 5000 if unset.
                    At the limit, existing imports stay and new ones wait. A ClusterSet IP that is
                    kept for a removed import counts too.
            status:
              type: object
              properties:
                observedGeneration:
                  type: integer
                  description: The latest generation that the slices of every Service have shown.
                peer:
                  type: string
                  description: ready, connecting, stale, expired, or unconfigured if there is none.
                services:
                  type: integer
                  description: The local Services that the peer publishes, or has slices for.
                pendingServices:
                  type: integer
                  description: The Services whose slices do not show this generation yet.
                readyEndpoints: {type: integer}
                reserveEndpoints:
                  type: integer
                  description: Ready in the peer, but drained, unreachable, over its share or not needed.
                withheldEndpoints:
                  type: integer
                  description: Backends that this policy keeps out of the slices.
                withheld:
                  type: array
                  description: The withheld backends, by reason.
                  items:
                    type: object
                    required: [reason, count]
                    properties:
                      reason: {type: string}
                      count: {type: integer}
                      example: {type: string, description: One of the Services.}
                sparedServices:
                  type: integer
                  description: Services that still use the drained peer, having no other endpoint.
                spared:
                  type: array
                  description: The names of the first 1000 spared Services.
                  items: {type: string}
                conditions:
                  type: array
                  description: >-
                    InForce: the slices show this policy. PeerExists: a peer has this name.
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
