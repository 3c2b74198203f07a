{{- if .Values.serviceMonitor.enabled }}
{{- $sidecar := eq .Values.mode "sidecar" }}
apiVersion: v1
kind: Service
metadata:
  name: clustermesh-sync-metrics
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
    app.kubernetes.io/component: sync
spec:
  clusterIP: None
  selector:
    {{- if $sidecar }}
    k8s-app: clustermesh-apiserver
    {{- else }}
    {{- include "clustermesh-sync.selector" "sync" | nindent 4 }}
    {{- end }}
  ports:
    - {name: http, port: 9891}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: clustermesh-sync
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (dict) .Values.serviceMonitor.labels (include "clustermesh-sync.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "clustermesh-sync.selector" "sync" | nindent 6 }}
  endpoints:
    - {port: http, interval: {{ .Values.serviceMonitor.interval }}}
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
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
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
