{{/*
In sidecar mode, a warning that names each value that is set but has no effect, and the variables
to set in the patch instead. Empty if there is no such value.
*/}}
{{- define "clustermesh-sync.sidecarWarning" -}}
{{- if eq .Values.mode "sidecar" }}
{{- $ignores := .Files.Get "files/sidecar-ignores.yaml" | fromYaml }}
{{- $hasPods := ne (print (include "clustermesh-sync.exports" .) (include "clustermesh-sync.servesDNS" .)) "" }}
{{- $defaults := merge $ignores.daemon (ternary (dict) $ignores.pods $hasPods) }}
{{- with include "clustermesh-sync.changedValues" (list "" $defaults .Values) -}}
WARNING: these values do not reach the sidecar, whose container comes from its patch alone:
{{- . }}
{{- /* The sidecar reads the cluster's name from cilium-config, so any will do here. */}}
{{- $name := dict "clusterName" "any" }}
{{- $usual := include "clustermesh-sync.settings" (dict "Release" $.Release "Values" (merge (dict) $name $defaults)) | fromYaml }}
{{- $wanted := include "clustermesh-sync.settings" (dict "Release" $.Release "Values" (merge (dict) $name (deepCopy $.Values))) | fromYaml }}
{{- $variables := list }}
{{- range $variable, $value := $wanted }}
{{- if ne (toString $value) (toString (get $usual $variable)) }}
{{- $variables = append $variables (printf "%s=%v" $variable $value) }}
{{- end }}
{{- end }}
Make those changes in helm/sidecar/patch.yaml. Also keep each feature enabled here, for its RBAC.
{{- with $variables }}
The container needs these variables:
  {{- join "\n" . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a list of a prefix, defaults and values. Gives a line for each value that differs. */}}
{{- define "clustermesh-sync.changedValues" -}}
{{- $prefix := first . }}
{{- $defaults := index . 1 }}
{{- range $key, $value := last . }}
{{- $default := get $defaults $key }}
{{- if and $default (kindIs "map" $default) }}
{{- include "clustermesh-sync.changedValues" (list (print $prefix $key ".") $default $value) }}
{{- /* Maps such as resources take keys that have no default. */}}
{{- else if or (hasKey $defaults $key) (regexMatch "^(resources|podSecurityContext)\\." $prefix) }}
{{- if ne (toJson $value) (toJson $default) }}
  {{ $prefix }}{{ $key }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
