{{- if include "clustermesh-sync.servesDNS" . }}
{{- /* --reuse-values from a release without these values brings none of their defaults. */}}
{{- $dns := .Values.mcs.dns }}
{{- $usual := dict "requests" (dict "cpu" "50m" "memory" "128Mi") "limits" (dict "memory" "512Mi") }}
{{ include "clustermesh-sync.serviceAccount" (list . "clustermesh-sync-dns") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: clustermesh-sync-dns
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
rules:
  - {apiGroups: [multicluster.x-k8s.io], resources: [serviceimports], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: clustermesh-sync-dns
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: clustermesh-sync-dns}
subjects:
  - {kind: ServiceAccount, name: clustermesh-sync-dns, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: v1
kind: Service
metadata:
  name: clustermesh-sync-dns
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
spec:
  {{- with $dns.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "clustermesh-sync.selector" "dns" | nindent 4 }}
  ports:
    - {name: dns, port: 53, targetPort: 1053, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: 1053, protocol: TCP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clustermesh-sync-dns
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
spec:
  replicas: {{ dig "replicas" 2 $dns }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "clustermesh-sync.selector" "dns" | nindent 6 }}
  template:
    metadata:
      {{- include "clustermesh-sync.podMetadata" (list . "dns") | nindent 6 }}
    spec:
      serviceAccountName: clustermesh-sync-dns
      {{- include "clustermesh-sync.podSettings" (list . "dns") | nindent 6 }}
      containers:
        - name: dns
          {{- include "clustermesh-sync.containerSettings" . | nindent 10 }}
          args:
            - dns
            - --listen=[$(POD_IP)]:1053
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: CLUSTERMESH_SYNC_HTTP_ADDRESS, value: "[$(POD_IP)]:9891"}
            - {name: CLUSTERMESH_SYNC_PROBE_ADDRESS, value: "[$(POD_IP)]:9892"}
          {{- include "clustermesh-sync.probes" . | nindent 10 }}
          {{- /* The Pod keeps answering until every node has stopped sending it new queries. */}}
          lifecycle:
            preStop:
              exec:
                command: [python, -ISc, import time; time.sleep(5)]
          resources:
            {{- $dns.resources | default $usual | toYaml | nindent 12 }}
{{- include "clustermesh-sync.disruptionBudget" (list . "dns" "clustermesh-sync-dns") }}
{{- if .Values.networkPolicy.enabled }}
---
{{- /* Policies add up, so this opens one more port than the policy for all our pods does. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clustermesh-sync-dns
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "clustermesh-sync.selector" "dns" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 1053, protocol: UDP}
        - {port: 1053, protocol: TCP}
{{- end }}
{{- end }}
