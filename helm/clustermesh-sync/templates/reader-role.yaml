{{- /*
RBAC cannot limit a port-forward to the daemon's Pods, whose names are random, so an admission
policy does. It knows the Role's holders by a made-up verb that only this Role grants.
*/}}
{{- if (.Values.readerRole | default dict).enabled }}
{{- if semverCompare "<1.30-0" .Capabilities.KubeVersion.Version }}
{{- fail "readerRole needs Kubernetes 1.30 or newer: without an admission policy it would open every Pod in the namespace" }}
{{- end }}
{{- $deployment := ternary "clustermesh-apiserver" "clustermesh-sync" (eq .Values.mode "sidecar") }}
{{- $random := "[bcdfghjklmnpqrstvwxz2456789]" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clustermesh-sync-reader
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [clustermesh-sync, clustermesh-sync-exporter]
    verbs: [get]
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create, clustermesh-sync-only]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: clustermesh-sync-reader
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/portforward]}
  matchConditions:
    - name: another-pod
      expression: "!request.name.matches('^{{ $deployment }}-{{ $random }}{5,10}-{{ $random }}{5}$')"
    - name: holds-the-role
      expression: authorizer.requestResource.check('clustermesh-sync-only').allowed()
  validations:
    # Whoever has every verb has the made-up one too, and whoever may exec can reach the port anyway.
    - expression: >-
        authorizer.requestResource.check('*').allowed()
        || authorizer.group('').resource('pods').subresource('exec')
        .namespace(request.namespace).name(request.name).check('create').allowed()
      reason: Forbidden
      message: the Role clustermesh-sync-reader allows a port-forward only to the daemon's Pods
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: clustermesh-sync-reader
  labels:
    {{- include "clustermesh-sync.labels" . | nindent 4 }}
spec:
  policyName: clustermesh-sync-reader
  validationActions: [Deny]
{{- end }}
