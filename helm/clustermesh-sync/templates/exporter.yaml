{{- if .Values.exporter.enabled }}
{{- $exporter := .Values.exporter }}
{{- if or (lt (int $exporter.clusterID) 1) (gt (int $exporter.clusterID) (int $exporter.maxConnectedClusters)) }}
{{- fail "exporter.clusterID must be this cluster's ID in the mesh, from 1 to exporter.maxConnectedClusters" }}
{{- end }}
{{- if not (and $exporter.etcd.endpoints $exporter.etcd.secretName) }}
{{- fail "the exporter needs exporter.etcd.endpoints and exporter.etcd.secretName" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: clustermesh-sync-exporter
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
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
            - --cluster-name={{ include "clustermesh-sync.clusterName" . }}
            - --cluster-id={{ $exporter.clusterID }}
            - --max-connected-clusters={{ $exporter.maxConnectedClusters }}
            - --format={{ $exporter.format }}
            - --resync-period={{ .Values.sync.resyncPeriod | default "10m" }}
            - --etcd-config=/var/lib/exporter/etcd.yaml
            - --clustermesh-default-global-namespace={{ .Values.sync.defaultGlobalNamespace }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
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
{{- end }}
