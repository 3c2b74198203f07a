{{/*
Objects have fixed names, whatever the release is called. Helm therefore refuses a second
release, which would fight the first over the slices.
*/}}

{{- define "clustermesh-sync.labels" -}}
{{- $common := .Values.commonLabels | default dict }}
{{- range $key, $_ := include "clustermesh-sync.selector" "sync" | fromYaml }}
{{- if hasKey $common $key }}
{{- fail (printf "commonLabels cannot set %s, which the chart's selectors use: take it out" $key) }}
{{- end }}
{{- end }}
{{- $own := dict
  "app.kubernetes.io/name" "clustermesh-sync"
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/managed-by" .Release.Service }}
{{- merge (dict) $common $own | toYaml }}
{{- end }}

{{/* Takes a list of the root context and a name. */}}
{{- define "clustermesh-sync.serviceAccount" -}}
{{- $root := first . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ last . }}
  namespace: {{ quote $root.Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" $root | nindent 4 }}
  {{- with ($root.Values.serviceAccount | default dict).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes a component: sync, exporter or dns. */}}
{{- define "clustermesh-sync.selector" -}}
app.kubernetes.io/name: clustermesh-sync
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "clustermesh-sync.clusterName" -}}
{{ required "clusterName is required: set it to this cluster's name in the mesh, Cilium's cluster.name" .Values.clusterName }}
{{- end }}

{{/* The next two take a list of the root context and a component. */}}
{{- define "clustermesh-sync.podMetadata" -}}
{{- $values := (first .).Values -}}
labels:
  {{- $selector := include "clustermesh-sync.selector" (last .) | fromYaml }}
  {{- merge $selector $values.podLabels ($values.commonLabels | default dict) | toYaml | nindent 2 }}
{{- with $values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "clustermesh-sync.podSettings" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false
securityContext:
  {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "hostAliases" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
topologySpreadConstraints:
{{- with $values.topologySpreadConstraints }}
  {{- toYaml . | nindent 2 }}
{{- else }}
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "clustermesh-sync.selector" (last .) | nindent 8 }}
{{- end }}
{{- end }}

{{- define "clustermesh-sync.containerSettings" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{ include "clustermesh-sync.restricted" . }}
{{- end }}

{{- define "clustermesh-sync.restricted" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{- define "clustermesh-sync.probes" -}}
ports:
  - {name: http, containerPort: 9891}
  - {name: probes, containerPort: 9892}
startupProbe:
  exec:
    command: [python, -ISc, {{ .Files.Get "files/startup_probe.py" | toJson }}]
  periodSeconds: 1
  timeoutSeconds: 90
  failureThreshold: 2
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* Takes a list of the root context, a component and a name. */}}
{{- define "clustermesh-sync.disruptionBudget" -}}
{{- $root := first . }}
{{- if $root.Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ last . }}
  namespace: {{ quote $root.Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" $root | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "clustermesh-sync.selector" (index . 1) | nindent 6 }}
{{- end }}
{{- end }}

{{/* Not empty if the exporter is installed. */}}
{{- define "clustermesh-sync.exports" -}}
{{ if or .Values.exporter.enabled (eq .Values.mode "exporter") (include "clustermesh-sync.joins" .) }}true{{ end }}
{{- end }}

{{/* Not empty if this cluster is a member that others can join. */}}
{{- define "clustermesh-sync.joins" -}}
{{ if (.Values.mesh | default dict).enabled }}true{{ end }}
{{- end }}

{{/* Not empty if the daemon probes its peers. */}}
{{- define "clustermesh-sync.probesPeers" -}}
{{ if and (ne (toString .Values.mode) "exporter") (dig "probePeers" true .Values.sync) }}true{{ end }}
{{- end }}

{{/* Not empty if Multi-Cluster Services are on. */}}
{{- define "clustermesh-sync.mcs" -}}
{{ if (.Values.mcs | default dict).enabled }}true{{ end }}
{{- end }}

{{/* Not empty if the DNS server is installed. */}}
{{- define "clustermesh-sync.servesDNS" -}}
{{ if dig "dns" "enabled" false (.Values.mcs | default dict) }}true{{ end }}
{{- end }}
