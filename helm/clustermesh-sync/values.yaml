# This cluster's name in the mesh: Cilium's cluster.name. Required unless mode is sidecar.
clusterName: ""

# deployment: run the daemon in pods of its own.
# sidecar: install only the CRD and the roles, for the container of helm/sidecar/patch.yaml.
# exporter: install only the exporter, whatever exporter.enabled says, and no daemon.
mode: deployment

sidecar:
  # The account of Cilium's clustermesh-apiserver pod, in the release's namespace.
  serviceAccount: clustermesh-apiserver

# Added to every object and pod, but to no selector. Helm copies the CRD as it is.
commonLabels: {}

serviceAccount:
  # For each ServiceAccount that the chart makes.
  annotations: {}

image:
  # Where you pushed the image.
  repository: clustermesh-sync
  # The chart's appVersion if empty.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets for a private registry.
  pullSecrets: []

sync:
  # Log the writes instead of making them. The roles then allow reading only.
  dryRun: false
  # The most endpoints in one slice, 1 to 1000.
  endpointsPerSlice: 100
  # A Service's first change is written at once. Further changes within this period are batched.
  batchPeriod: 500ms
  # How often everything is reconciled, changed or not. 0s is never.
  resyncPeriod: 10m
  # How many services are written at a time.
  concurrentSyncs: 16
  # How long a peer that is not ready keeps its endpoints. 0s is for ever.
  cacheTTL: 0s
  # What to do with its endpoints after that: withdraw removes them, unready marks them not ready.
  onStale: withdraw
  # The most memory that one peer's records may take, such as 256Mi. The daemon's default if empty.
  maxPeerBytes: ""
  # Use service.cilium.io/affinity as the failover order of a Service that has no
  # clustermesh-sync.dev/failover annotation.
  affinityAsFailover: false
  # Probe each peer's Pod network, and move traffic away from a peer that stops answering. This
  # cluster answers its peers' probes either way.
  probePeers: true
  # Treat a Namespace without clustermesh.cilium.io/global as global. Use the same value as Cilium.
  defaultGlobalNamespace: true

log:
  # debug, info, warning or error.
  level: info
  # text or json.
  format: text

status:
  # Keep a ServiceSyncStatus beside each synced Service, and send warnings as Events.
  enabled: true

readerRole:
  # The Role clustermesh-sync-reader, for users of `status` and the other commands that only read,
  # with an admission policy that keeps their port-forward to the daemon's Pods. Needs Kubernetes 1.30.
  enabled: false

serviceCIDRGuard:
  # Withhold a remote backend whose address belongs to a local Service.
  enabled: true
  # What to do with a backend that is inside a local service CIDR, but is no Service's address: warn
  # or withhold.
  onOverlap: warn

mirrorEndpoints:
  # Mirror the Endpoints of Services without a selector into EndpointSlices.
  enabled: false

mcs:
  # Multi-Cluster Services: turn the mesh's ServiceExports into ServiceImports, and install the two
  # CRDs where they are missing. Leave it off if Cilium's operator has its own MCS on.
  enabled: false
  # Who publishes this cluster's exports: exporter or cilium. If empty, it is cilium where the
  # release's namespace has the Service clustermesh-apiserver.
  exportsVia: ""
  # The name of a ServiceCIDR that is the same in every cluster. An import then has the same address
  # everywhere. If empty, each cluster picks its own. Further ones may follow, after commas.
  clustersetServiceCIDR: ""
  # Further exported labels and annotations that may pass from a ServiceImport to its Service, slices
  # and Consul: keys, or prefixes that end in *, such as [team, example.com/*].
  allowExportedKeys: []
  # How long to keep a removed import's ClusterSet IP, in case it returns. If empty, 10m.
  clustersetIPHoldPeriod: ""
  dns:
    # Serve clusterset.local, for the cluster's DNS to forward to. It works without mcs.enabled too.
    enabled: false
    # A fixed address for its Service, to write in the Corefile. Kubernetes picks one if empty.
    clusterIP: ""
    replicas: 2
    # The request fits 3,000 imports of 10 endpoints each.
    resources:
      requests:
        cpu: 50m
        memory: 128Mi
      limits:
        memory: 512Mi

consul:
  # [http(s)://]HOST[:PORT] of the Consul to publish to. Off if empty.
  address: ""
  # The namespaces to publish; "*" is all. The deny list wins.
  allowNamespaces: ["*"]
  denyNamespaces: [kube-system, kube-public]
  # The name to verify in Consul's certificate, if it is not the address's host.
  tlsServerName: ""
  secret:
    # A Secret in the release's namespace. It is mounted, so a new token needs no restart.
    name: ""
    # Its keys for the ACL token, Consul's CA, and a client certificate. Empty ones are not used.
    tokenKey: token
    caKey: ""
    certKey: ""
    keyKey: ""

cilium:
  # Copy Cilium's tls.caBundle here, if it is enabled there.
  caBundle:
    enabled: false
    name: cilium-root-ca.crt
    key: ca.crt
    useSecret: false
  # Mount cilium-etcd-secrets too, which Cilium's kvstoremesh.kvstoreMode=external needs.
  externalKVStore: false

# For Cilium before 1.20 without KVStoreMesh, when peers are given by IP address:
#   - {ip: 192.0.2.10, hostnames: [east.mesh.cilium.io]}
hostAliases: []

# One replica writes; the others stand by with full caches.
replicas: 2

# With 10 endpoints a slice, the request fits 10,000 slices, or 3,000 imports of one slice each.
# The limit fits 75,000 slices. See docs/reference/performance.md.
resources:
  requests:
    cpu: 100m
    memory: 192Mi
  limits:
    memory: 1Gi

podDisruptionBudget:
  # Let a node drain evict only one replica at a time of the daemon, the exporter and the DNS
  # server.
  enabled: true

# As in a pod's spec. Without constraints of your own, replicas prefer different nodes.
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
# These pass the restricted Pod Security profile. Cilium's Secrets are mounted for their owner
# and group only, so fsGroup is needed; set the IDs to null where the platform assigns them.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

# Added to the daemon's container and pod. An argument wins over the values above.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

serviceMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  interval: 30s
  # The labels by which your Prometheus selects ServiceMonitors.
  labels: {}

alerts:
  # A PrometheusRule with files/alerts.yaml. Needs the Prometheus Operator.
  enabled: false
  labels: {}

dashboard:
  # A ConfigMap with files/dashboard.json, labelled for Grafana's sidecar.
  enabled: false
  labels:
    grafana_dashboard: "1"

networkPolicy:
  # Refuse all connections to the pods, except to the ports for metrics, DNS and peers.
  enabled: false
  # NetworkPolicy peers that may reach the metrics port. Anyone if empty.
  metricsFrom: []
  # NetworkPolicy egress rules, which must cover DNS, the apiserver and each etcd. Open if empty.
  # The chart adds a rule for the probes' ports.
  egress: []

mesh:
  # Make this cluster a member that others can join, with a CA of its own, and read its Peers. It
  # installs the exporter, with an etcd in each of its pods. It needs exporter.clusterID, and
  # Kubernetes 1.29 or newer.
  enabled: false
  # The HOST:PORT addresses at which peers reach the Service, at most 8. If empty, they are those of
  # its load balancer, of some ready nodes for NodePort, or its cluster IP.
  endpoints: []
  # How long the certificates that the pods issue for themselves last. If empty, 24h.
  certificateLifetime: ""
  # How long a new CA lasts. If empty, ten years.
  caLifetime: ""
  service:
    # LoadBalancer, NodePort or ClusterIP.
    type: LoadBalancer
    # Ask AWS, Google Cloud and Azure for a load balancer without a public address.
    internal: true
    # These win over the annotations that `internal` adds.
    annotations: {}
    # A fixed port on the nodes. Kubernetes picks one if 0.
    nodePort: 0
    # The ranges that may connect to the load balancer. Any if empty.
    loadBalancerSourceRanges: []
  etcd:
    # Any image with etcd 3.4 to 3.6 on its PATH.
    image: registry.k8s.io/etcd:3.6.14-0
    # The most that its database may take. Its memory volume is twice this, plus 256Mi for its log.
    quotaMiB: 512
    # How often the exporter discards etcd's history. If empty, 1m.
    compactionPeriod: ""
    # The volume counts as this container's memory. Raise the limit with the quota. The memory
    # request fits 100 peers and 50,000 exported endpoints.
    resources:
      requests:
        cpu: 50m
        memory: 256Mi
      limits:
        memory: 1536Mi

exporter:
  # Publish this cluster's global Services, in a cluster where Cilium does not.
  enabled: false
  # This cluster's ID in the mesh. Required when enabled.
  clusterID: 0
  # 255 or 511, as in the rest of the mesh.
  maxConnectedClusters: 255
  # both, services or endpointslices. Cilium up to 1.20 reads only services, which has no endpoint
  # conditions. Cilium 1.21 is planned to read only endpointslices.
  format: both
  etcd:
    # The URLs of the etcd to write to. Required, unless mesh.enabled gives it its own.
    endpoints: []
    # A Secret with tls.crt, tls.key and ca.crt of a user that may write. Required with endpoints.
    secretName: ""
  # One replica writes, and the others stand by. With mesh.enabled, each writes its own etcd.
  replicas: 2
  # The requests fit 3,000 exports, and 15 changes a second that 10 joined peers read.
  resources:
    requests:
      cpu: 100m
      memory: 192Mi
    limits:
      memory: 1Gi
