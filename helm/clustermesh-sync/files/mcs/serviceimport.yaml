apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceimports.multicluster.x-k8s.io
  # The release of the standard that this follows. Cilium's operator replaces a CRD without them.
  labels:
    multicluster.x-k8s.io/release-version: v0.5.0
    multicluster.x-k8s.io/crd-schema-revision: "0"
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names:
    kind: ServiceImport
    plural: serviceimports
    singular: serviceimport
    shortNames: [svcim, svcimport]
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - {name: Type, type: string, jsonPath: .spec.type}
        - {name: IP, type: string, jsonPath: .spec.ips}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema: &schema
        openAPIV3Schema:
          # Never change this text: templates/mcs-crds.yaml recognises our CRD by it.
          description: A service that one or more clusters export. A controller writes it.
          type: object
          properties:
            spec:
              type: object
              required: [type, ports]
              properties:
                type:
                  description: Whether the service's name leads to one address or to each endpoint.
                  type: string
                  enum: [ClusterSetIP, Headless]
                ports:
                  description: The ports of all exports together.
                  type: array
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    required: [port]
                    properties:
                      name: {type: string}
                      port: {type: integer, format: int32}
                      protocol: {type: string}
                      appProtocol: {type: string}
                ips:
                  description: The service's address in each family. A headless one has none.
                  type: array
                  maxItems: 2
                  items: {type: string}
                ipFamilies:
                  description: IPv4, IPv6 or both, in the order of ips.
                  type: array
                  maxItems: 2
                  items: {type: string}
                sessionAffinity: {description: As on a Service., type: string}
                sessionAffinityConfig:
                  description: As on a Service.
                  type: object
                  properties:
                    clientIP:
                      type: object
                      properties:
                        timeoutSeconds: {type: integer, format: int32}
                internalTrafficPolicy: {description: As on a Service., type: string}
                trafficDistribution: {description: As on a Service., type: string}
            status:
              type: object
              properties:
                clusters:
                  description: The clusters that export the service.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [cluster]
                  items:
                    type: object
                    required: [cluster]
                    properties:
                      cluster: {type: string}
                endpointSliceObjects:
                  description: Whether this cluster has EndpointSlices for the service.
                  type: string
                  enum: [Present, Absent]
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason:
                        type: string
                        maxLength: 1024
                        pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      message: {type: string, maxLength: 32768}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
    - name: v1alpha1
      served: true
      storage: false
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
