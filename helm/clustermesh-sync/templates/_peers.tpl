{{/*
The sources of Cilium's config directory. Its peer files name their certificates by absolute
path, so these must be the names that Cilium's own pods see. All are optional: which of them
exist depends on KVStoreMesh, and can change while the pod runs.
*/}}
{{- define "clustermesh-sync.peerSources" -}}
{{- $bundle := .Values.cilium.caBundle -}}
- secret:
    name: cilium-clustermesh
    optional: true
{{- range $secret, $stem := dict "remote" "common" "local" "local" }}
- secret:
    name: clustermesh-apiserver-{{ $secret }}-cert
    optional: true
    items:
      - {key: tls.crt, path: {{ $stem }}-etcd-client.crt}
      - {key: tls.key, path: {{ $stem }}-etcd-client.key}
      {{- if not $bundle.enabled }}
      - {key: ca.crt, path: {{ $stem }}-etcd-client-ca.crt}
      {{- end }}
{{- end }}
{{- if $bundle.enabled }}
- {{ ternary "secret" "configMap" $bundle.useSecret }}:
    name: {{ quote $bundle.name }}
    optional: true
    items:
      - {key: {{ quote $bundle.key }}, path: common-etcd-client-ca.crt}
      - {key: {{ quote $bundle.key }}, path: local-etcd-client-ca.crt}
{{- end }}
{{- end }}
