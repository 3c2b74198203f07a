{{- if ne .Values.mode "exporter" }}
{{- $account := ternary .Values.sidecar.serviceAccount "clustermesh-sync" (eq .Values.mode "sidecar") }}
{{- $mcs := include "clustermesh-sync.mcs" . }}
{{- $joins := include "clustermesh-sync.joins" . }}
{{- $probes := include "clustermesh-sync.probesPeers" . }}
{{- $writes := not .Values.sync.dryRun }}
{{- $owns := ternary "[get, list, watch, create, update, delete]" "[get, list, watch]" $writes }}
{{- /* `helm template` prints no notes, so the warning is a comment here too. */}}
{{- with include "clustermesh-sync.sidecarWarning" . }}
# {{ replace "\n" "\n# " . }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: clustermesh-sync
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces, services], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: {{ $owns }}}
  - {apiGroups: [clustermesh-sync.dev], resources: [peerpolicies], verbs: [list, watch]}
  {{- if $writes }}
  - {apiGroups: [clustermesh-sync.dev], resources: [peerpolicies/status], verbs: [patch]}
  # For blockOwnerDeletion, where owner-reference admission is on.
  - {apiGroups: [""], resources: [services/finalizers], verbs: [update]}
  {{- end }}
  {{- if $joins }}
  - {apiGroups: [clustermesh-sync.dev], resources: [peers], verbs: [list, watch]}
  {{- if $writes }}
  - {apiGroups: [clustermesh-sync.dev], resources: [peers/status], verbs: [patch]}
  {{- end }}
  {{- end }}
  {{- if or .Values.serviceCIDRGuard.enabled $mcs }}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
  {{- end }}
  {{- if and $writes .Values.status.enabled }}
  - {apiGroups: [clustermesh-sync.dev], resources: [servicesyncstatuses], verbs: {{ $owns }}}
  {{- end }}
  {{- if .Values.mirrorEndpoints.enabled }}
  - {apiGroups: [""], resources: [endpoints], verbs: [get, list, watch]}
  {{- if $writes }}
  - {apiGroups: [""], resources: [endpoints/finalizers], verbs: [update]}
  {{- end }}
  {{- end }}
  {{- if $mcs }}
  - {apiGroups: [multicluster.x-k8s.io], resources: [serviceexports], verbs: [get, list, watch]}
  - {apiGroups: [multicluster.x-k8s.io], resources: [serviceimports], verbs: {{ $owns }}}
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [list, watch]}
  {{- if $writes }}
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports/status, serviceimports/status]
    verbs: [patch]
  - {apiGroups: [multicluster.x-k8s.io], resources: [serviceimports/finalizers], verbs: [update]}
  # The imports' Services.
  - {apiGroups: [""], resources: [services], verbs: [create, patch, delete]}
  # To reserve a removed import's ClusterSet IP, in case the import returns.
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [create, delete]}
  {{- end }}
  {{- end }}
  {{- if and $writes (or .Values.status.enabled .Values.mirrorEndpoints.enabled .Values.consul.address $joins $probes) }}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clustermesh-sync
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
rules:
  # To warn if Cilium's own sync is on.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cilium-config], verbs: [get]}
  {{- if $probes }}
  # To keep the probes' verdicts across restarts.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [clustermesh-sync-probes]
    verbs: [get, list, watch{{ if $writes }}, patch{{ end }}]
  {{- end }}
  {{- if $joins }}
  # To issue its own certificate from the cluster's CA, and to learn the cluster's ID.
  - {apiGroups: [""], resources: [secrets], resourceNames: [clustermesh-sync-ca], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [clustermesh-sync-identity], verbs: [list, watch]}
  {{- end }}
  {{- if $mcs }}
  # To tell whether an exporter publishes the ServiceExports.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [clustermesh-sync-exporter]
    verbs: [get]
  {{- end }}
  {{- if $writes }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [clustermesh-sync]
    verbs: [get, update]
  # RBAC cannot limit a create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  {{- end }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: clustermesh-sync
  {{- if eq $kind "Role" }}
  namespace: {{ quote $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "clustermesh-sync.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: clustermesh-sync}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
