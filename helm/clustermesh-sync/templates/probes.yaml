{{- $probes := include "clustermesh-sync.probesPeers" . }}
{{- $joins := include "clustermesh-sync.joins" . }}
{{- if $probes }}
{{- /* The daemon keeps its verdicts here. The chart sets no data, so an upgrade leaves them alone. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: clustermesh-sync-probes
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
{{- end }}
{{- /*
Nothing connects to these Services. Their slices give the addresses of the Pods that answer probes,
so that neither the daemon nor the exporter needs the right to list Pods.
*/}}
{{- $selectors := dict "clustermesh-sync-probes" (dict "app.kubernetes.io/name" "clustermesh-sync") }}
{{- if eq .Values.mode "sidecar" }}
{{- $_ := set $selectors "clustermesh-sync-probes-sidecar" (dict "k8s-app" "clustermesh-apiserver") }}
{{- end }}
{{- range $name, $selector := ternary $selectors dict (ne (print $probes $joins) "") }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" $ | nindent 4 }}
    clustermesh-sync.dev/probes: "true"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: probes, port: 9892, protocol: TCP}
{{- end }}
