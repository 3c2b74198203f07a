{{- $syncs := ne .Values.mode "exporter" }}
{{- $exports := include "clustermesh-sync.exports" . }}
{{- $serves := include "clustermesh-sync.servesDNS" . }}
{{- range $component, $installed := dict "sync" $syncs "exporter" $exports "dns" $serves }}
{{- if and $installed $.Values.serviceMonitor.enabled }}
{{- $name := ternary "clustermesh-sync" (print "clustermesh-sync-" $component) (eq $component "sync") }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
spec:
  clusterIP: None
  selector:
    {{- if and (eq $component "sync") (eq $.Values.mode "sidecar") }}
    k8s-app: clustermesh-apiserver
    {{- else }}
    {{- include "clustermesh-sync.selector" $component | nindent 4 }}
    {{- end }}
  ports:
    - {name: http, port: 9891}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- merge (dict) $.Values.serviceMonitor.labels (include "clustermesh-sync.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- /* The exporter's and DNS jobs get their Service's name, which keeps them off the dashboard. */}}
  {{- if eq $component "sync" }}
  jobLabel: app.kubernetes.io/name
  {{- end }}
  selector:
    matchLabels:
      {{- include "clustermesh-sync.selector" $component | nindent 6 }}
  endpoints:
    {{- /* Without honorLabels, Prometheus would replace our `namespace` and `service` labels. */}}
    - {port: http, interval: {{ $.Values.serviceMonitor.interval }}, honorLabels: true}
{{- end }}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: clustermesh-sync
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (dict) .Values.alerts.labels (include "clustermesh-sync.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- /* An alert on a part's absence must not be installed without that part. */}}
  groups:
    {{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
    {{- if dig .name true (dict "clustermesh-sync-exporter" $exports "clustermesh-sync-dns" $serves "clustermesh-sync-peers" (include "clustermesh-sync.joins" $)) }}
    - name: {{ .name }}
      rules:
        {{- range .rules }}
        {{- if or $syncs (ne .alert "ClusterMeshSyncHasNoLeader") }}
        {{- list . | toYaml | nindent 8 }}
        {{- end }}
        {{- end }}
    {{- end }}
    {{- end }}
{{- end }}
{{- if and $syncs .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: clustermesh-sync-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (dict) .Values.dashboard.labels (include "clustermesh-sync.labels" . | fromYaml) | toYaml | nindent 4 }}
data:
  clustermesh-sync.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
