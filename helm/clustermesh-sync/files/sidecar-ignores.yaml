# The values that do not reach the sidecar, at their defaults. The chart warns of any that differs.
# A template cannot read values.yaml, so they are repeated here, and a test keeps the two equal.
daemon:
  sync:
    dryRun: false
    endpointsPerSlice: 100
    batchPeriod: 500ms
    resyncPeriod: 10m
    concurrentSyncs: 16
    cacheTTL: 0s
    onStale: withdraw
    maxPeerBytes: ""
    affinityAsFailover: false
    probePeers: true
    defaultGlobalNamespace: true
  log: {level: info, format: text}
  serviceCIDRGuard: {onOverlap: warn}
  mirrorEndpoints: {enabled: false}
  mcs: {enabled: false, exportsVia: "", clustersetServiceCIDR: "", allowExportedKeys: [], clustersetIPHoldPeriod: ""}
  mesh: {enabled: false, certificateLifetime: ""}
  consul:
    address: ""
    allowNamespaces: ["*"]
    denyNamespaces: [kube-system, kube-public]
    tlsServerName: ""
    secret: {name: "", tokenKey: token, caKey: "", certKey: "", keyKey: ""}
  cilium:
    caBundle: {enabled: false, name: cilium-root-ca.crt, key: ca.crt, useSecret: false}
    externalKVStore: false
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# These also apply to the exporter's and the DNS server's Pods, so there is no warning if one of
# those is installed.
pods:
  serviceAccount: {annotations: {}}
  image: {repository: clustermesh-sync, tag: "", digest: "", pullPolicy: IfNotPresent, pullSecrets: []}
  hostAliases: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  podDisruptionBudget: {enabled: true}
  networkPolicy: {enabled: false, metricsFrom: [], egress: []}
