{{- /*
The ServiceExport and ServiceImport CRDs. They are not in crds/, which Helm installs whatever the
values say. A CRD that someone else installed is left alone. One that this release installed is
upgraded with it, and is kept after mcs.enabled=false or an uninstall, since deleting the CRD would
delete every ServiceExport.
*/}}
{{- $before := (lookup "v1" "ConfigMap" .Release.Namespace "clustermesh-sync-crds").data | default dict }}
{{- $now := dict }}
{{- range $path, $_ := .Files.Glob "files/mcs/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $found := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $wanted := include "clustermesh-sync.mcs" $ }}
{{- if $found }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- $installed := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- /* Another installer that replaces ours may leave all its labels and annotations, but not its schema. */}}
{{- $description := dig "schema" "openAPIV3Schema" "description" "" (first $found.spec.versions) }}
{{- $wanted = and $installed (eq $description (first $crd.spec.versions).schema.openAPIV3Schema.description) }}
{{- /* Helm deletes what leaves the release, unless the live object says to keep it. */}}
{{- if and (not $wanted) (hasKey $before $crd.metadata.name) (ne (get $owner "helm.sh/resource-policy") "keep") }}
{{- fail (printf "the CRD %[1]s was replaced since this chart installed it, and this upgrade would delete it. First run: kubectl annotate crd %[1]s helm.sh/resource-policy=keep" $crd.metadata.name) }}
{{- end }}
{{- end }}
{{- if $wanted }}
{{- $_ := set $now $crd.metadata.name "installed by this release" }}
{{- $_ := merge $crd.metadata.labels (include "clustermesh-sync.labels" $ | fromYaml) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- with $now }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: clustermesh-sync-crds
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "clustermesh-sync.labels" $ | nindent 4 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
