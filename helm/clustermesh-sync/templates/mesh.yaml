{{- if include "clustermesh-sync.joins" . }}
{{- if semverCompare "<1.29-0" .Capabilities.KubeVersion.Version }}
{{- fail (printf "mesh.enabled runs etcd as a sidecar container, which needs Kubernetes 1.29 or newer, not %s. With `helm template`, pass --kube-version" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- $service := (include "clustermesh-sync.mesh" . | fromYaml).service }}
{{- $balanced := eq $service.type "LoadBalancer" }}
{{- /* The exporter fills these two. The chart sets no data, so an upgrade leaves theirs alone. */}}
{{- range $kind, $name := dict "Secret" "clustermesh-sync-ca" "ConfigMap" "clustermesh-sync-identity" }}
---
apiVersion: v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" $ | nindent 4 }}
  {{- if eq $kind "Secret" }}
  {{- /* After a rollback or an uninstall by mistake, every peer would have to learn a new CA. */}}
  annotations:
    helm.sh/resource-policy: keep
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: clustermesh-sync-mesh
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
  {{- $annotations := dict }}
  {{- if and $balanced $service.internal }}
  {{- /* AWS has two controllers. Without global access, Google admits only clients in one region. */}}
  {{- $annotations = dict
    "service.beta.kubernetes.io/aws-load-balancer-internal" "true"
    "service.beta.kubernetes.io/aws-load-balancer-scheme" "internal"
    "service.beta.kubernetes.io/azure-load-balancer-internal" "true"
    "networking.gke.io/load-balancer-type" "Internal"
    "networking.gke.io/internal-load-balancer-allow-global-access" "true" }}
  {{- end }}
  {{- with mergeOverwrite $annotations ($service.annotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- if and $balanced $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson $service.loadBalancerSourceRanges }}
  {{- end }}
  selector:
    {{- include "clustermesh-sync.selector" "exporter" | nindent 4 }}
  ports:
    - name: mesh
      port: 2379
      targetPort: 2379
      protocol: TCP
      {{- if and $service.nodePort (ne $service.type "ClusterIP") }}
      nodePort: {{ $service.nodePort }}
      {{- end }}
{{- if .Values.networkPolicy.enabled }}
---
{{- /* Peers arrive from any address, often a node's. The listener checks their certificates. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clustermesh-sync-mesh
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "clustermesh-sync.selector" "exporter" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 2379, protocol: TCP}
{{- end }}
{{- end }}
