{{/*
The daemon's settings, as a map of environment variables. They are not arguments so that
`kubectl exec ... clustermesh-sync doctor` finds the same ones.
*/}}
{{- define "clustermesh-sync.settings" -}}
CLUSTERMESH_SYNC_CLUSTER_NAME: {{ include "clustermesh-sync.clusterName" . | quote }}
CLUSTERMESH_SYNC_CILIUM_NAMESPACE: {{ quote .Release.Namespace }}
{{- /* The pod's own address, whichever family it has. */}}
CLUSTERMESH_SYNC_HTTP_ADDRESS: "[$(POD_IP)]:9891"
CLUSTERMESH_SYNC_PROBE_ADDRESS: "[$(POD_IP)]:9892"
CLUSTERMESH_SYNC_PROBE_PEERS: {{ include "clustermesh-sync.probesPeers" . | default false }}
{{- with .Values.sync }}
CLUSTERMESH_SYNC_DRY_RUN: {{ .dryRun }}
CLUSTERMESH_SYNC_CLUSTERMESH_ENDPOINTS_PER_SLICE: {{ .endpointsPerSlice }}
CLUSTERMESH_SYNC_CLUSTERMESH_ENDPOINT_UPDATES_BATCH_PERIOD: {{ .batchPeriod }}
CLUSTERMESH_SYNC_RESYNC_PERIOD: {{ .resyncPeriod | default "10m" }}
CLUSTERMESH_SYNC_CLUSTERMESH_CONCURRENT_SERVICE_ENDPOINT_SYNCS: {{ .concurrentSyncs }}
CLUSTERMESH_SYNC_CLUSTERMESH_CACHE_TTL: {{ .cacheTTL }}
CLUSTERMESH_SYNC_ON_STALE: {{ .onStale }}
{{- with .maxPeerBytes }}
{{- /* Helm would print a large number with an exponent. */}}
CLUSTERMESH_SYNC_MAX_PEER_BYTES: {{ ternary . (int64 .) (kindIs "string" .) | quote }}
{{- end }}
CLUSTERMESH_SYNC_AFFINITY_AS_FAILOVER: {{ .affinityAsFailover | default false }}
CLUSTERMESH_SYNC_CLUSTERMESH_DEFAULT_GLOBAL_NAMESPACE: {{ .defaultGlobalNamespace }}
{{- end }}
CLUSTERMESH_SYNC_ON_CIDR_OVERLAP: {{ .Values.serviceCIDRGuard.onOverlap }}
CLUSTERMESH_SYNC_LOG_LEVEL: {{ .Values.log.level }}
CLUSTERMESH_SYNC_LOG_FORMAT: {{ .Values.log.format }}
{{- if .Values.mirrorEndpoints.enabled }}
CLUSTERMESH_SYNC_MIRROR_ENDPOINTS: true
{{- end }}
{{- if include "clustermesh-sync.mcs" . }}
CLUSTERMESH_SYNC_CLUSTERMESH_ENABLE_MCS_API: true
{{- with .Values.mcs.exportsVia }}
CLUSTERMESH_SYNC_EXPORTS_VIA: {{ . }}
{{- end }}
{{- with .Values.mcs.clustersetServiceCIDR }}
CLUSTERMESH_SYNC_CLUSTERSET_SERVICE_CIDR: {{ quote . }}
{{- end }}
{{- with .Values.mcs.clustersetIPHoldPeriod }}
CLUSTERMESH_SYNC_CLUSTERSET_IP_HOLD_PERIOD: {{ . }}
{{- end }}
{{- with .Values.mcs.allowExportedKeys }}
CLUSTERMESH_SYNC_ALLOW_EXPORTED_KEYS: {{ join "," . | quote }}
{{- end }}
{{- end }}
{{- if include "clustermesh-sync.joins" . }}
CLUSTERMESH_SYNC_MESH: true
{{- with .Values.mesh.certificateLifetime }}
CLUSTERMESH_SYNC_CERTIFICATE_LIFETIME: {{ . }}
{{- end }}
{{- end }}
{{- with .Values.consul }}
{{- if .address }}
CLUSTERMESH_SYNC_CONSUL_ADDRESS: {{ quote .address }}
CLUSTERMESH_SYNC_CONSUL_ALLOW_NAMESPACES: {{ join "," .allowNamespaces | quote }}
{{- /* An empty variable would count as unset, and bring the default list back. */}}
CLUSTERMESH_SYNC_CONSUL_DENY_NAMESPACES: {{ join "," .denyNamespaces | default "," | quote }}
{{- with .tlsServerName }}
CONSUL_TLS_SERVER_NAME: {{ quote . }}
{{- end }}
{{- if .secret.name }}
{{- with .secret }}
{{- range $variable, $key := dict "HTTP_TOKEN_FILE" .tokenKey "CACERT" .caKey "CLIENT_CERT" .certKey "CLIENT_KEY" .keyKey }}
{{- if $key }}
CONSUL_{{ $variable }}: /var/lib/consul-secret/{{ $key }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
