{{- /* It never selects Cilium's pod: a policy there would shut out the mesh. */}}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clustermesh-sync
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: clustermesh-sync
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - ports:
        - {port: 9891, protocol: TCP}
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    # Probes come from the peers' Pods, or from their nodes. Nothing is read or sent on this port.
    - ports:
        - {port: 9892, protocol: TCP}
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
    {{- if include "clustermesh-sync.probesPeers" $ }}
    # To probe our own Pods in each cluster, and Cilium's health endpoints.
    - ports:
        - {port: 9892, protocol: TCP}
        - {port: 4240, protocol: TCP}
    {{- end }}
  {{- end }}
{{- end }}
