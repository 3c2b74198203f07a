{{- if include "clustermesh-sync.exports" . }}
{{- $exporter := .Values.exporter }}
{{- $mcs := include "clustermesh-sync.mcs" . }}
{{- $joins := include "clustermesh-sync.joins" . }}
{{- $mesh := include "clustermesh-sync.mesh" . | fromYaml }}
{{- /* In the other modes, the daemon writes the conditions of ServiceExports. */}}
{{- $writesStatus := and $mcs (eq .Values.mode "exporter") }}
{{- if or (lt (int $exporter.clusterID) 1) (gt (int $exporter.clusterID) (int $exporter.maxConnectedClusters)) }}
{{- fail "exporter.clusterID must be this cluster's ID in the mesh, from 1 to exporter.maxConnectedClusters" }}
{{- end }}
{{- if and $joins $exporter.etcd.endpoints }}
{{- fail "mesh.enabled gives the exporter an etcd of its own, so it cannot write exporter.etcd.endpoints too: unset one of the two" }}
{{- else if not (or $joins (and $exporter.etcd.endpoints $exporter.etcd.secretName)) }}
{{- fail "the exporter needs exporter.etcd.endpoints and exporter.etcd.secretName, or else mesh.enabled" }}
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
  {{- if $joins }}
  - {apiGroups: [clustermesh-sync.dev], resources: [peers], verbs: [list, watch]}
  {{- if and (eq $mesh.service.type "NodePort") (not $mesh.endpoints) }}
  # To tell peers which addresses have the node port.
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  {{- end }}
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
{{- if or $mcs $joins }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clustermesh-sync-exporter
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
rules:
  {{- if $joins }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [clustermesh-sync-ca], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [clustermesh-sync-identity], verbs: [get, list, watch, patch]}
  {{- end }}
  {{- if $mcs }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [clustermesh-sync-exporter]
    verbs: [get, update]
  # RBAC cannot limit a create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  {{- end }}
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
{{- if not $joins }}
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
{{- end }}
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
  {{- if $joins }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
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
      {{- if $joins }}
      initContainers:
        {{- include "clustermesh-sync.etcdContainers" . | nindent 8 }}
      {{- end }}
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
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            - {name: CLUSTERMESH_SYNC_HTTP_ADDRESS, value: "[$(POD_IP)]:9891"}
            - {name: CLUSTERMESH_SYNC_PROBE_ADDRESS, value: "[$(POD_IP)]:9892"}
            - {name: CLUSTERMESH_SYNC_CLUSTER_NAME, value: {{ include "clustermesh-sync.clusterName" . | quote }}}
            - {name: CLUSTERMESH_SYNC_CLUSTER_ID, value: {{ quote $exporter.clusterID }}}
            - {name: CLUSTERMESH_SYNC_ETCD_CONFIG, value: /var/lib/exporter/etcd.yaml}
            {{- if $joins }}
            - {name: CLUSTERMESH_SYNC_MESH, value: "true"}
            - {name: CLUSTERMESH_SYNC_LISTEN_ADDRESS, value: "[$(POD_IP)]:2379"}
            {{- range $name, $value := dict
              "MESH_ENDPOINTS" (join "," $mesh.endpoints)
              "CERTIFICATE_LIFETIME" $mesh.certificateLifetime
              "CA_LIFETIME" $mesh.caLifetime
              "ETCD_COMPACTION_PERIOD" $mesh.etcd.compactionPeriod }}
            {{- if $value }}
            - {name: CLUSTERMESH_SYNC_{{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- if $mcs }}
            - {name: CLUSTERMESH_SYNC_CLUSTERMESH_ENABLE_MCS_API, value: "true"}
            {{- end }}
            {{- if $writesStatus }}
            - {name: CLUSTERMESH_SYNC_WRITE_EXPORT_STATUS, value: "true"}
            {{- end }}
          {{- $probes := include "clustermesh-sync.probes" . | fromYaml }}
          {{- if $joins }}
          {{- /* A Pod whose listener has closed must leave the Service soon. */}}
          {{- $_ := set $probes.readinessProbe "failureThreshold" 1 }}
          {{- end }}
          {{- toYaml $probes | nindent 10 }}
          {{- if $joins }}
          {{- /* The Pod keeps serving until every node has stopped sending it new connections. */}}
          lifecycle:
            preStop:
              exec:
                command: [python, -ISc, import time; time.sleep(5)]
          {{- end }}
          resources:
            {{- toYaml $exporter.resources | nindent 12 }}
          volumeMounts:
            - {name: etcd, mountPath: /var/lib/exporter, readOnly: {{ not $joins }}}
      volumes:
        - name: etcd
          {{- if $joins }}
          {{- /* Defragmenting copies the database, and etcd keeps up to four 64 MB log files. */}}
          emptyDir: {medium: Memory, sizeLimit: {{ add (mul 2 $mesh.etcd.quotaMiB) 256 }}Mi}
          {{- else }}
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: clustermesh-sync-exporter}
              - secret: {name: {{ quote $exporter.etcd.secretName }}}
          {{- end }}
{{- include "clustermesh-sync.disruptionBudget" (list . "exporter" "clustermesh-sync-exporter") }}
{{- end }}
