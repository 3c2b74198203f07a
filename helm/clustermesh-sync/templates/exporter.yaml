{{- if include "clustermesh-sync.exports" . }}
{{- $exporter := .Values.exporter }}
{{- $mcs := include "clustermesh-sync.mcs" . }}
{{- /* In the other modes, the daemon writes the conditions of ServiceExports. */}}
{{- $writesStatus := and $mcs (eq .Values.mode "exporter") }}
{{- if or (lt (int $exporter.clusterID) 1) (gt (int $exporter.clusterID) (int $exporter.maxConnectedClusters)) }}
{{- fail "exporter.clusterID must be this cluster's ID in the mesh, from 1 to exporter.maxConnectedClusters" }}
{{- end }}
{{- if not (and $exporter.etcd.endpoints $exporter.etcd.secretName) }}
{{- fail "the exporter needs exporter.etcd.endpoints and exporter.etcd.secretName" }}
{{- end }}
{{- if and (eq .Values.mode "exporter") .Values.sync.dryRun }}
{{- fail "the exporter has no dry run, and would write: unset sync.dryRun" }}
{{- end }}
{{ include "clustermesh-sync.serviceAccount" (list . "clustermesh-sync-exporter") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: clustermesh-sync-exporter
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces, services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  {{- if $mcs }}
  - {apiGroups: [multicluster.x-k8s.io], resources: [serviceexports], verbs: [list, watch]}
  {{- end }}
  {{- if $writesStatus }}
  - {apiGroups: [multicluster.x-k8s.io], resources: [serviceexports/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: clustermesh-sync-exporter
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: clustermesh-sync-exporter}
subjects:
  - {kind: ServiceAccount, name: clustermesh-sync-exporter, namespace: {{ quote .Release.Namespace }}}
{{- if $mcs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clustermesh-sync-exporter
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [clustermesh-sync-exporter]
    verbs: [get, update]
  # RBAC cannot limit a create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: clustermesh-sync-exporter
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: clustermesh-sync-exporter}
subjects:
  - {kind: ServiceAccount, name: clustermesh-sync-exporter, namespace: {{ quote .Release.Namespace }}}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: clustermesh-sync-exporter
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
data:
  etcd.yaml: |
    endpoints: {{ toJson $exporter.etcd.endpoints }}
    trusted-ca-file: /var/lib/exporter/ca.crt
    cert-file: /var/lib/exporter/tls.crt
    key-file: /var/lib/exporter/tls.key
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clustermesh-sync-exporter
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
spec:
  replicas: {{ $exporter.replicas }}
  selector:
    matchLabels:
      {{- include "clustermesh-sync.selector" "exporter" | nindent 6 }}
  template:
    metadata:
      {{- /* It reads its etcd's address once, so a new address must make new pods. */}}
      {{- $checksum := dict "checksum/etcd" (toJson $exporter.etcd | sha256sum) }}
      {{- $metadata := include "clustermesh-sync.podMetadata" (list . "exporter") | fromYaml }}
      {{- merge (dict "annotations" $checksum) $metadata | toYaml | nindent 6 }}
    spec:
      serviceAccountName: clustermesh-sync-exporter
      {{- include "clustermesh-sync.podSettings" (list . "exporter") | nindent 6 }}
      containers:
        - name: exporter
          {{- include "clustermesh-sync.containerSettings" . | nindent 10 }}
          args:
            - export
            - --max-connected-clusters={{ $exporter.maxConnectedClusters }}
            - --format={{ $exporter.format }}
            - --resync-period={{ .Values.sync.resyncPeriod | default "10m" }}
            - --clustermesh-default-global-namespace={{ .Values.sync.defaultGlobalNamespace }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
          {{- /* Not arguments, so that `kubectl exec ... clustermesh-sync doctor` finds them. */}}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: CLUSTERMESH_SYNC_HTTP_ADDRESS, value: "[$(POD_IP)]:9891"}
            - {name: CLUSTERMESH_SYNC_CLUSTER_NAME, value: {{ include "clustermesh-sync.clusterName" . | quote }}}
            - {name: CLUSTERMESH_SYNC_CLUSTER_ID, value: {{ quote $exporter.clusterID }}}
            - {name: CLUSTERMESH_SYNC_ETCD_CONFIG, value: /var/lib/exporter/etcd.yaml}
            {{- if $mcs }}
            - {name: CLUSTERMESH_SYNC_CLUSTERMESH_ENABLE_MCS_API, value: "true"}
            {{- end }}
            {{- if $writesStatus }}
            - {name: CLUSTERMESH_SYNC_WRITE_EXPORT_STATUS, value: "true"}
            {{- end }}
          {{- include "clustermesh-sync.probes" . | nindent 10 }}
          resources:
            {{- toYaml $exporter.resources | nindent 12 }}
          volumeMounts:
            - {name: etcd, mountPath: /var/lib/exporter, readOnly: true}
      volumes:
        - name: etcd
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: clustermesh-sync-exporter}
              - secret: {name: {{ quote $exporter.etcd.secretName }}}
{{- include "clustermesh-sync.disruptionBudget" (list . "exporter" "clustermesh-sync-exporter") }}
{{- end }}
