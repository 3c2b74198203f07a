{{- /* Kubernetes adds these rules to its built-in roles, which application teams are bound to. */}}
{{- $statuses := and .Values.status.enabled (ne .Values.mode "exporter") }}
{{- $mcs := include "clustermesh-sync.mcs" . }}
{{- if or $statuses $mcs }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: clustermesh-sync-view
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  {{- if $statuses }}
  - {apiGroups: [clustermesh-sync.dev], resources: [servicesyncstatuses], verbs: [get, list, watch]}
  {{- end }}
  {{- if $mcs }}
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports, serviceimports]
    verbs: [get, list, watch]
  {{- end }}
{{- end }}
{{- if $mcs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: clustermesh-sync-edit
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [serviceexports]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
