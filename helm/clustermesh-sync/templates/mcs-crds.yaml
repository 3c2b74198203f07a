{{- /*
These are not in crds/, which Helm installs whatever the values say. A CRD that someone else
installed is left alone. Ours outlive the release, since deleting one deletes every ServiceExport.
*/}}
{{- if include "clustermesh-sync.mcs" . }}
{{- range $path, $_ := .Files.Glob "files/mcs/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $found := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- $ours := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- /* Another installer that replaces ours may leave Helm's marks, but adds the standard's label. */}}
{{- $replaced := dig "metadata" "labels" "multicluster.x-k8s.io/release-version" "" $found }}
{{- if or (not $found) (and $ours (not $replaced)) }}
{{- $_ := set $crd.metadata "labels" (include "clustermesh-sync.labels" $ | fromYaml) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
